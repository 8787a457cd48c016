"""A model's description, for a notebook or a report."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bayeshiv.results.check import paragraphs, shown


def option_table(options: Mapping[str, Any]) -> pd.DataFrame:
    """The options of `model.to_dict()` that say anything, each as it is written in Python."""
    listed = {
        name: repr(value)
        for name, value in options.items()
        if name not in ("type", "priors") and value not in ({}, [])
    }
    return pd.Series(listed, dtype=str).rename_axis("option").to_frame("value")


def model_html(title: str, options: Mapping[str, Any], priors: Mapping[str, Any]) -> str:
    own = [f"{name} ~ {prior}" for name, prior in priors.items()]
    others = "Other priors are" if own else "The priors are"
    return (
        paragraphs(f"{options['type']}: {title}")
        + shown(option_table(options), html=True)
        + paragraphs(*own, f"{others} the defaults, which model.prior_table(cohort) lists.")
    )
