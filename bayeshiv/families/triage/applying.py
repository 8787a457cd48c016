"""What a posterior and the reference both offer, once each has its rule."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.clinical.triage import Visits, result_weights
from bayeshiv.clinical.triage_measures import by_decision, measures
from bayeshiv.cohort import Cohort
from bayeshiv.errors import DataError
from bayeshiv.families.description import check_number
from bayeshiv.families.triage import performance, worklist
from bayeshiv.families.triage.joining import TriageDesign
from bayeshiv.families.triage.rule import Rule
from bayeshiv.parallel import Workers, in_order
from bayeshiv.results import Check
from bayeshiv.results.check import caution

_MOST_PLOTTED = 24


class Triage(ABC):
    """A tuned `rule`, its decisions and its record."""

    model: Any
    cohort: Any
    design: Any

    @property
    @abstractmethod
    def _certified(self) -> bool:
        """Whether the miss rate is to hold for new patients, or only in the learning sample."""

    @abstractmethod
    def _forecasts(self, part: TriageDesign | None) -> tuple[Rule, Visits]:
        """The untuned rule and the visits to tune it on, refitted if given `part` of the design."""

    @abstractmethod
    def warn_unless_converged(self) -> None: ...

    @cached_property
    def _learning(self) -> tuple[Rule, Visits]:
        return self._forecasts(None)

    @cached_property
    def rule(self) -> Rule:
        """The forecasts' numbers and the `cutoffs`, or the `reason` why everyone is tested."""
        rule, visits = self._learning
        return rule.tuned(visits, self.model.max_miss, self._certified)

    @cached_property
    def _weights(self) -> np.ndarray:
        weights = result_weights(visits := self._learning[1])
        return visits.measured * 1.0 if weights is None else weights

    @property
    def _why_everyone(self) -> str:
        return self.rule.reason and f"Everyone is tested, because {self.rule.reason}."

    def predict(
        self,
        cohort: Cohort | None = None,
        *,
        seed: int | None = None,
        new_subjects: bool = False,
        capacity: int | None = None,
        audit: float = 0.0,
    ) -> pd.DataFrame:
        """Each visit's forecast, and whether to `test` it, in the cohort's order.

        A forecast uses the patient's baseline, markers and earlier counts in this `cohort`, and
        nothing random, so `seed` and `new_subjects` make no difference to it.

        Parameters
        ----------
        cohort : Cohort, optional
        capacity : int, optional
            Of the visits that have a `rank`, test exactly the first so many.
        audit : float
            Also test this random share of the spared visits, to measure the miss rate.

        Returns
        -------
        DataFrame
            The `estimate` and its 95% prediction interval in cells/µL, `chance_low`, the lower
            `bound` that the rule sets against the threshold, `test` and its `reason`, `audit`,
            `retest` for a count far from its forecast, the forecast's `basis`, and the `rank` of
            each patient's last visit if it has no count yet.
        """
        self.warn_unless_converged()
        cohort = self.cohort if cohort is None else cohort
        return worklist.predictions(self.rule, cohort, capacity, audit)

    def worklist(
        self, cohort: Cohort, *, capacity: int | None = None, audit: float = 0.0
    ) -> pd.DataFrame:
        """The rows of `predict` for those who are waiting, the most pressing first."""
        return worklist.waiting(self.predict(cohort, capacity=capacity, audit=audit), cohort)

    def _check(
        self, title: str, visits: Visits, test: Any, weight: Any, rows: Any, remark: str = ""
    ) -> Check:
        self.warn_unless_converged()
        given = self.model.max_miss, self._why_everyone or remark, caution(self)
        return performance.check(title, visits, test, weight, rows, *given)

    def performance(self, by: str | None = None) -> Check:
        """Misses and savings on the fitted cohort, at the cut-offs that were tuned on it.

        `by` is "time", for half-years on ART, or the model's `site`.
        """
        visits, records = self._learning[1], self.design.records
        if not (by in (None, *self.design.factors) or self.cohort.keyword_of(by) == "time"):
            raise DataError(
                f'by is "time" or the model\'s site, not {by!r}. Fit with CD4Triage(site={by!r}).'
            )
        first, *updated = self.rule.tests(visits).values()
        remark = f"Without updating it would spare {1 - first.mean():.1%}." * len(updated)
        rows = performance.groups(by, records, self.rule.terms.time_unit, self.cohort)
        title = "Misses and savings" + f" by {by}" * bool(by)
        return self._check(title, visits, [first, *updated][-1], self._weights, rows, remark)

    def validate(self, cohort: Cohort, *, by: str | None = None, audit: float = 0.0) -> Check:
        """Misses and savings in other patients, by replaying the rule in visit order.

        `by` is "time" or any subject-level column. For a clinic that follows the rule, give the
        `audit` share that it used: of the spared visits, only those audits then count.
        """
        unit, records = self.rule.terms.time_unit, worklist.read(self.rule.terms, cohort)
        records = records.where(records.followed)
        visits, chosen = self.rule.visits(records), worklist.audited(records, unit, audit)
        test = self.rule.replay(visits, chosen).test
        measured = visits.measured & (test | chosen | (audit == 0))
        rows = performance.groups(by, records, unit, cohort)
        return self._check("Validation", visits, test, by_decision(test, measured), rows)

    def _held_out(self, fold: np.ndarray, k: int) -> np.ndarray:
        rule, visits = self._forecasts(self.design.where(fold != k))
        rule = rule.tuned(visits, self.model.max_miss, self._certified)
        return rule.replay(rule.visits(self.design.records.where(fold == k))).test

    def cross_validate(self, *, folds: int = 10, seed: int = 0, workers: Workers = None) -> Check:
        """Refit and retune without each tenth of the patients, and apply the rule to them.

        The table adds the `mean` and `sd` over the folds, as the paper reports them.
        """
        visits, people = self._learning[1], np.unique(self.design.records.patient)
        check_number("folds", folds, 2, whole=True, most=len(self.design.patients))
        check_number("seed", seed, 0, whole=True)
        order = np.random.default_rng(seed).permutation(len(people))
        fold = (order % folds)[np.searchsorted(people, visits.patient)]
        test, each = np.empty(len(fold), bool), []
        found = in_order(partial(self._held_out, fold), range(folds), workers=workers)
        for k, own in enumerate(found):
            test[rows := fold == k] = own
            each.append(measures(visits.patient[rows], visits.low[rows], own, self._weights[rows]))
        check = self._check("Cross-validated rule", visits, test, self._weights, {})
        spread = pd.concat([x["estimate"] for x in each], axis=1)
        table = check.table.assign(mean=spread.mean(axis=1), sd=spread.std(axis=1))
        return replace(check, table=table)

    @cached_property
    def _trade_off(self) -> pd.DataFrame:
        return performance.trade_off(
            *self._learning, self._weights, self._certified, self.model.max_miss
        )

    def trade_off(self) -> pd.DataFrame:
        """The `miss_rate` and the share `saved` on the fitted cohort, for other targets."""
        self.warn_unless_converged()
        return self._trade_off.copy()

    def plot_trade_off(self) -> Any:
        from bayeshiv.plots.triage import trade_off

        return trade_off(self.trade_off(), self.model.max_miss, caution(self))

    def costs(self, *, cd4: float, blood_count: float = 0.0) -> pd.DataFrame:
        """Tests and costs per patient after the baseline, from the price of each kind of test."""
        patient = self.design.records.patient
        saved, visits = (
            self.performance().table.loc["saved"],
            len(patient) / len(np.unique(patient)),
        )
        return performance.costs(saved, visits, cd4, blood_count)

    def plot_patients(self, subjects: str | Sequence[str], cohort: Cohort | None = None) -> Any:
        """The paper's Figure 3: counts, forecasts and decisions, as if the rule had been followed.

        Its panels bear the subjects' identifiers.
        """
        from bayeshiv.plots.triage import patients

        cohort, names = self.cohort if cohort is None else cohort, np.ravel(subjects).astype(str)
        table = worklist.predictions(self.rule, cohort, None, 0.0, replay=True)
        table["cd4"] = self.rule.terms.read(cohort).cd4
        if not 0 < len(names) <= _MOST_PLOTTED or not set(names) <= set(table["subject"]):
            raise DataError(f"Name 1 to {_MOST_PLOTTED} subjects who have visits in the cohort.")
        chosen = {name: table[table["subject"] == name].sort_values("time") for name in names}
        return patients(chosen, self.model.threshold, cohort.time_unit, caution(self))
