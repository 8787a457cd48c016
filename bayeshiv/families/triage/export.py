"""A triage fit without its patients."""

from functools import cached_property
from typing import Any

import pandas as pd

from bayeshiv.families.triage import worklist
from bayeshiv.families.triage.form import triage_form
from bayeshiv.families.triage.rule import Rule
from bayeshiv.results.export import Export
from bayeshiv.results.form import Form


class TriageExport(Export):
    """The tuned rule, which is all that the fit predicts by."""

    @staticmethod
    def numbers_of(fit: Any, fewest: int) -> dict[str, Any]:
        return fit.rule.to_dict()

    @cached_property
    def rule(self) -> Rule:
        return Rule.from_dict(self.numbers)

    def predict(
        self,
        cohort: Any = None,
        *,
        seed: int | None = None,
        new_subjects: bool = False,
        capacity: int | None = None,
        audit: float = 0.0,
    ) -> pd.DataFrame:
        """The same as `TriageFit.predict`."""
        self._check_use(cohort)
        return worklist.predictions(self.rule, cohort, capacity, audit)

    def worklist(
        self, cohort: Any, *, capacity: int | None = None, audit: float = 0.0
    ) -> pd.DataFrame:
        """The same as `TriageFit.worklist`."""
        return worklist.waiting(self.predict(cohort, capacity=capacity, audit=audit), cohort)

    def _form(self) -> Form:
        return triage_form(self.rule, self.model.max_miss)
