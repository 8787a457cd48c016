"""What a cohort leaves open in a mixed model. A fit notes it, and maximum likelihood refuses."""

from collections.abc import Iterator, Mapping

import numpy as np

from bayeshiv.design.additive import INTERCEPT, first_dependent
from bayeshiv.design.stages import MEASURED, Design, Stage, coefficient
from bayeshiv.errors import DataError

FEWEST_SUBJECTS = 5


def among(design: Design, terms: tuple[str, ...], subjects: np.ndarray) -> Mapping[str, np.ndarray]:
    """An intercept and these covariates, for the subjects with these numbers."""
    return {INTERCEPT: np.ones(len(subjects))} | {t: design.covariates[t][subjects] for t in terms}


def rests_on_one(columns: Mapping[str, np.ndarray]) -> bool:
    """Whether some row has a coefficient to itself, which gives it a leverage of 1."""
    basis = np.linalg.qr(np.column_stack([*columns.values()]))[0]
    return bool(np.square(basis).sum(axis=1).max() > 1 - 1e-8)


def _in_stage(design: Design, stage: Stage) -> Iterator[tuple[str, str]]:
    rows, size = design.rows[stage.name].observed, len(stage.parameters)
    measured = rows.where(rows.side == MEASURED)
    if len(np.unique(rows.subject)) < FEWEST_SUBJECTS:
        cause = f"Fewer than {FEWEST_SUBJECTS} subjects have {stage.name} data"
        yield cause, "how subjects differ, on which every interval rests"
    if np.bincount(rows.subject).max() == 1:
        yield f"No subject has two {stage.name} values", f"what is {stage.noise} and what is an SD"
    if (times := len(np.unique(measured.time))) < size:
        cause = f"The {stage.name} curve has {size} parameters and measured values at {times} time"
        yield cause + "s" * (times > 1), "its shape"
    for name, terms in stage.covariates.items():
        if term := first_dependent(among(design, terms, np.unique(measured.subject))):
            yield f"One group has only censored {stage.name} values", coefficient(name, term)


def open_questions(design: Design) -> list[tuple[str, str]]:
    """Each cause, with what the likelihood cannot settle because of it."""
    return [pair for stage in design.stages for pair in _in_stage(design, stage)]


def as_notes(questions: list[tuple[str, str]]) -> list[str]:
    return [f"{cause}, so the priors decide {what}." for cause, what in questions]


def refuse(questions: list[tuple[str, str]]) -> None:
    for cause, what in questions:
        raise DataError(
            f"Maximum likelihood has no answer for these data. {cause}, so nothing decides {what}. "
            "Give more data or a simpler model, or use fit() with priors that you can defend."
        )
