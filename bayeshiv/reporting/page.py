"""The report: one HTML file that needs no network and names no subject."""

import base64
import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from bayeshiv import __version__
from bayeshiv.checks import mixing
from bayeshiv.checks.comparison import compare
from bayeshiv.checks.predictive import predictive_check
from bayeshiv.checks.prior import prior_predictive
from bayeshiv.checks.residuals import residual_check
from bayeshiv.checks.robustness import Sensitivity, groupings
from bayeshiv.errors import ConvergenceWarning, DataError
from bayeshiv.plots.style import png
from bayeshiv.reporting.tables import Shown, shown
from bayeshiv.reporting.templates import write_page
from bayeshiv.results import Check, Estimate, Exhibit, Fit
from bayeshiv.results.display import option_table

# The widest figure then just fills the page, so text has one size in all of them.
_DPI = 110
_MOST_OPEN_ROWS = 40
_NO_COMPARISON = "No cross-check by maximum likelihood is included. Pass one as reference=."
_NO_SENSITIVITY = (
    "Prior sensitivity was not run, so this report does not show whether other priors would "
    "change the conclusion. Pass checks=[bh.sensitivity(fit)]."
)


@dataclass(frozen=True)
class Block:
    """A heading, a paragraph, a table and a figure, in that order. Any may be absent."""

    heading: str = ""
    text: str = ""
    table: Shown | None = None
    image: str = ""
    folded: bool = False


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]


def report(
    fit: Fit,
    path: str | os.PathLike[str],
    *,
    reference: Estimate | Fit | None = None,
    checks: Iterable[Check] = (),
    notes: Iterable[str] = (),
    check_model: bool = True,
) -> None:
    """Write a fit's conclusion, results and checks as one HTML page, with no identifiers or dates.

    Parameters
    ----------
    fit : Fit
    path : path
        If writing fails, any earlier file stays whole.
    reference : Estimate or Fit, optional
        Adds the comparison and, for an `Estimate`, its own tables.
    checks : list of Check, optional
        Such as `sensitivity` and `cross_validate`, which refit. Each gets a section, and a line
        among the verdicts at the top.
    notes : list of str, optional
        Sentences to show under the verdicts.
    check_model : bool
        Add the prior predictive, predictive and residual checks, and the model's own.
    """
    checks = list(checks)
    if not isinstance(fit, Fit) or not all(isinstance(check, Check) for check in checks):
        raise DataError("report takes the result of model.fit, and as checks a list of Check.")
    with warnings.catch_warnings():
        # The page says so at its top, beside its tables and on every figure.
        warnings.simplefilter("ignore", ConvergenceWarning)
        convergence, groups = mixing.convergence(fit), groupings(fit)
        comparison = [] if reference is None else [compare(fit, reference)]
        other_priors = [check for check in checks if isinstance(check, Sensitivity)]
        given = [check for check in checks if check not in other_priors]
        titles = {check.title for check in given}
        usual, refusals = _usual_checks(fit, groups[0]) if check_model else ([], [])
        others = [*(check for check in usual if check.title not in titles), *given]
        exhibits = list(fit.exhibits(groups))
        sections = [
            Section("Results", [*map(_block, exhibits), _parameters(fit)]),
            Section("Data", _data(fit)),
            Section("Model and priors", _model(fit)),
            _check(convergence, folded=convergence.passed),
            *map(_check, comparison),
            Section("Maximum likelihood", _estimate(reference)),
            *(_check(check, more=check.exhibits()) for check in other_priors),
            *map(_check, others),
            Section("Diagnostics", list(map(_block, fit.diagnostics()))),
        ]
    write_page(
        "page.html.jinja",
        path,
        title=fit.model.title,
        simulated=fit.cohort.simulated,
        converged=fit.converged,
        subjects=len(fit.cohort.subjects) - len(fit.excluded),
        findings=[finding for exhibit in exhibits for finding in exhibit.findings],
        verdicts=[convergence, *comparison, *other_priors, *others],
        notes=[
            *([notes] if isinstance(notes, str) else notes),
            # The findings above must not be read without these.
            *(note for note in fit.notes if "prior" in note),
            *refusals,
            *[_NO_COMPARISON] * (not comparison),
            *[_NO_SENSITIVITY] * (not other_priors),
        ],
        sections=[section for section in sections if section.blocks],
        provenance=_provenance(fit, reference),
    )


def _usual_checks(fit: Fit, by: str | None) -> tuple[list[Check], list[str]]:
    """The checks, and a sentence for each that these data do not allow."""
    runs = {"prior predictive": partial(prior_predictive, fit)}
    if fit.checkable:
        runs["predictive"] = partial(predictive_check, fit, by)
        runs["residual"] = partial(residual_check, fit)
    checks, refusals = [], []
    for name, run in runs.items():
        try:
            checks.append(run())
        except DataError:
            # The message may name subjects.
            refusals.append(f"The {name} check could not be run. Call it to see why.")
    return [*checks, *fit.checks()], refusals


def _image(figure: Any) -> str:
    return "" if figure is None else base64.b64encode(png(figure, _DPI)).decode()


def _block(exhibit: Exhibit) -> Block:
    table = None if exhibit.table is None else shown(exhibit.table)
    long = table is not None and len(table.rows) > _MOST_OPEN_ROWS and exhibit.figure is None
    return Block(exhibit.heading, exhibit.text, table, _image(exhibit.figure), folded=long)


def _parameters(fit: Fit) -> Block:
    table = fit.summary().drop(columns=["ess", "r_hat"])
    table = table[
        ["estimate", "lower", "upper", *table.columns.drop(["estimate", "lower", "upper"])]
    ]
    table = table.join(fit.parameters[["unit", "meaning"]])
    return _block(Exhibit("Parameters", fit.caption, table))


def _data(fit: Fit) -> list[Block]:
    return [Block(table=shown(fit.cohort.describe())), *(Block(text=note) for note in fit.notes)]


def _model(fit: Fit) -> list[Block]:
    blocks = []
    if hasattr(fit, "stages"):
        curves = fit.stages[["title", "equation", "time_label"]].reset_index(drop=True)
        blocks.append(Block(table=shown(curves.set_axis(["curve", "equation", "t"], axis=1))))
    return [
        *blocks,
        Block(table=shown(option_table(fit.model.to_dict()))),
        Block("Priors", "In the units of the parameters.", shown(fit.priors)),
    ]


def _check(check: Check, folded: bool = False, more: Iterable[Exhibit] = ()) -> Section:
    """A long table would bury what follows it, so it starts closed."""
    table, image = shown(check.table), _image(check.plot())
    long = len(table.rows) > _MOST_OPEN_ROWS or ("flagged" in check.table and bool(image))
    figure = Block("Figure" * folded, image=image, folded=folded)
    numbers = Block("Table" * (folded or long), table=table, folded=folded or long)
    blocks = [Block(text=check.sentence), *[figure] * bool(image), numbers, *map(_block, more)]
    return Section(check.title, blocks)


def _estimate(reference: Estimate | Fit | None) -> list[Block]:
    if not isinstance(reference, Estimate):
        return []
    table = reference.table().dropna(axis=1, how="all")
    blocks = [
        Block(text=reference.sentence),
        Block(
            "Estimates and tests", "z is the estimate over its SE; p is two-sided.", shown(table)
        ),
        Block(
            f"Likelihood by {reference.stages.index.name}",
            "Compare likelihoods, and AIC and BIC, only between models of the same values on the "
            "same scale.",
            shown(reference.stages),
        ),
    ]
    return blocks if reference.stages.notna().any(axis=None) else blocks[:-1]


def _provenance(fit: Fit, reference: Estimate | Fit | None) -> str:
    attributes, sizes = fit.idata.attrs, fit.idata["posterior"].sizes
    versions = [
        f"{key.removesuffix('_version')} {value}"
        for key, value in attributes.items()
        if key.endswith("_version")
    ]
    parts = [
        f"{sizes['chain']} chains of {sizes['draw']:,} draws from the {attributes['sampler']} "
        f"sampler, with seed {attributes['seed']}.",
        f"The reference has seed {reference.seed}." if isinstance(reference, Estimate) else "",
        f"Fitted with {', '.join(versions)}." if versions else "",
        f"Report by bayeshiv {__version__}. For research use.",
    ]
    return " ".join(filter(None, parts))
