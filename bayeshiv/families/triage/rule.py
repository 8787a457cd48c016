"""The rule that says whom to test, and how it is tuned. It holds no patient's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from bayeshiv.clinical import triage
from bayeshiv.clinical.triage import TEST_ALL, Cutoffs, Visits
from bayeshiv.families.triage.joining import TriageDesign
from bayeshiv.families.triage.terms import BASELINE, SCALES, TIME, Records, Terms
from bayeshiv.sampling import gaussian


@dataclass(frozen=True, eq=False)
class Rule:
    """A forecast of each count, and the `cutoffs` of its score above which a test is spared.

    `spreads` has sigma and, where the model has them, the SDs of the level and the slope and their
    correlation. `reason` says why everyone is tested, if they are.
    """

    terms: Terms
    threshold: float
    update: bool
    coefficients: np.ndarray
    covariance: np.ndarray
    spreads: np.ndarray
    cutoffs: Cutoffs = TEST_ALL
    reason: str = ""

    def to_dict(self) -> dict[str, Any]:
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: x.tolist() for name, x in parts.items() if isinstance(x, np.ndarray)}
        # JSON has no infinity.
        cutoffs = [None if x == np.inf else x for x in self.cutoffs]
        return parts | arrays | {"terms": self.terms.to_dict(), "cutoffs": cutoffs}

    @classmethod
    def from_dict(cls, parts: Mapping[str, Any]) -> Self:
        made: dict[str, Any] = {"terms": Terms(**parts["terms"])}
        made |= {n: np.array(parts[n], float) for n in ("coefficients", "covariance", "spreads")}
        made["cutoffs"] = Cutoffs(*(np.inf if x is None else x for x in parts["cutoffs"]))
        return cls(**{**parts, **made})

    def loading(self, time: Any) -> Sequence[Any]:
        """How a count at this time depends on the patient's two standard normal effects."""
        (level, _), (along, across) = gaussian.factor(self.spreads)
        return level + along * time, across * time

    def visits(self, records: Records, coefficients: np.ndarray | None = None) -> Visits:
        """Forecasts from the baseline and markers, with `coefficients` by row if they are given.

        A marker that is missing or out of range forces a test. The result still counts, with a
        typical value in the marker's place and as much more noise as that could be off by.
        """
        terms, inputs, unsure = self.terms, dict(records.inputs), {}
        coefficients = self.coefficients if coefficients is None else coefficients
        for name in terms.marker_inputs:
            if not terms.trusted(name, records.inputs[name]).all():
                inputs[name], unsure[name] = terms.stand_ins(name, records.inputs[name])
        matrix, noise = terms.matrix(inputs), np.full(len(records.time), self.spreads[0] ** 2)
        for name, other in unsure.items():
            noise += np.vecdot(terms.matrix(inputs | {name: other}) - matrix, coefficients) ** 2
        trusted = [terms.trusted(name, records.inputs[name]) for name in (TIME, *terms.centres)]
        scale = SCALES[terms.scale]
        return Visits(
            patient=records.patient,
            time=records.time,
            mean=np.where(np.isnan(inputs[BASELINE]), np.nan, np.vecdot(matrix, coefficients)),
            loading=np.array(self.loading(records.time)),
            noise=noise,
            doubt=np.vecdot(matrix @ self.covariance, matrix),
            result=scale.of_count(records.cd4),
            eligible=np.all(trusted, axis=0),
            threshold=float(scale.of_count(self.threshold)),
        )

    def replay(self, visits: Visits, known: np.ndarray | bool = False) -> triage.Decisions:
        """The decisions if the tested visits get a result, and those that are `known` too."""
        return triage.replay(visits, self.cutoffs, known if self.update else None)

    def tests(self, visits: Visits) -> dict[str, np.ndarray]:
        """Which visits are tested if no result comes back and, with `update`, if theirs do."""
        ways = {"from the baseline": None} | ({"updated": False} if self.update else {})
        return {name: triage.replay(visits, self.cutoffs, x).test for name, x in ways.items()}

    def tuned(self, visits: Visits, max_miss: float, certified: bool) -> Self:
        """With the cut-offs that spare the most of these visits, at this miss rate."""
        if (weights := triage.low_weights(visits)) is None:
            reason = (
                "some ranges of the forecast have no measured count, so the miss rate cannot be "
                "known. Add audit tests, or a period in which every visit was tested"
            )
            return replace(self, cutoffs=TEST_ALL, reason=reason)
        short, low = triage.shortfall(visits, weights, max_miss), weights > 0
        if short > 1 and (certified or not low.any()):
            reason = (
                f"{low.sum():,} low counts, from {len(np.unique(visits.patient[low])):,} patients, "
                f"are too few to certify a miss rate of {100 * max_miss:.3g}%"
            )
            more = f"; about {np.ceil(short * low.sum()):.0f} would do" if low.any() else ""
            return replace(self, cutoffs=TEST_ALL, reason=reason + more)
        allowed = triage.allowance(visits, weights, max_miss, certified)
        return replace(self, cutoffs=triage.tuned(visits, weights, allowed, self.update), reason="")


def learning_visits(rule: Rule, design: TriageDesign, problem: gaussian.Problem | None) -> Visits:
    """The design's own forecasts. Given its `problem`, each patient is left out of their own."""
    if problem is None:
        return rule.visits(design.records)
    moves = np.zeros((len(design.records.subjects), len(rule.coefficients)))
    moves[design.patients] = problem.without_each(rule.spreads)
    moves[design.patients] -= problem.conditional(rule.spreads)[0]
    return rule.visits(design.records, rule.coefficients + moves[design.records.patient])
