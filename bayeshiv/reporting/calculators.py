"""A calculator: one HTML file that needs no network and holds no patient rows."""

import base64
import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from bayeshiv import __version__, storage
from bayeshiv.errors import DataError
from bayeshiv.families.description import check_names, check_number
from bayeshiv.families.risk.published import published_failure_score, published_form
from bayeshiv.reporting.templates import source, write_page
from bayeshiv.results.export import Export
from bayeshiv.results.form import Field, Form
from bayeshiv.results.tracing import recorded


def calculator(
    fit: Any,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    labels: Mapping[str, str] | None = None,
    limits: Mapping[str, Sequence[float]] | None = None,
    fewest: int = storage.FEWEST,
) -> None:
    """Write a page that gives one patient's result from a form, on a phone and offline.

    Parameters
    ----------
    fit : Fit, Export or `published_failure_score`
        A fit is of `FailureRisk` or `CD4Triage`.
    path : path
        If writing fails, any earlier file stays whole.
    title : str, optional
    labels : dict, optional
        What to call a column, as in ``{"age": "Age (years)"}``.
    limits : dict, optional
        The least and the most to accept for a number, as in ``{"age": (15, 100)}``.
    fewest : int
        As for `export`.
    """
    if fit is published_failure_score:
        form = published_form()
    else:
        form = (fit if isinstance(fit, Export) else storage.export(fit, fewest=fewest)).form()
    form = replace(
        form, title=title or form.title, fields=_fields(form, labels or {}, limits or {})
    )
    script = source("calculator.js")
    write_page(
        "calculator.html.jinja",
        path,
        form=form,
        program=_program(form),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
    )


def _fields(
    form: Form, labels: Mapping[str, str], limits: Mapping[str, Sequence[float]]
) -> list[Field]:
    columns = {field.column: field for field in form.fields}
    check_names("labels", labels, list(columns))
    check_names("limits", limits, [name for name, field in columns.items() if not field.choices])
    changes: dict[str, dict[str, Any]] = {name: {} for name in columns}
    for name, label in labels.items():
        changes[name]["label"] = str(label)
    for name, ends in limits.items():
        if np.shape(ends) != (2,):
            raise DataError(f"The limits of {name} are a pair, such as (15, 100), not {ends!r}.")
        check_number(f"The least {name}", ends[0], -np.inf)
        check_number(f"The most {name}", ends[1], ends[0])
        changes[name] |= {"least": float(ends[0]), "most": float(ends[1])}
    return [replace(field, **changes[field.column]) for field in form.fields]


def _program(form: Form) -> dict[str, Any]:
    """The form as JSON holds it, with each traced value as its position among the `steps`."""
    wanted = [x for answer in form.answers for x in (answer.value, *answer.interval)]
    steps, found = recorded([*wanted, *(remark.when for remark in form.remarks)])
    places = iter(found)
    return {
        "steps": steps,
        "fields": [asdict(x) | {"choices": list(x.choices.values())} for x in form.fields],
        "answers": [
            vars(x) | {"value": next(places), "interval": [next(places) for _ in x.interval]}
            for x in form.answers
        ],
        "remarks": [vars(x) | {"when": next(places)} for x in form.remarks],
    }
