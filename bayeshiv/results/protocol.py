"""What results ask of the model that made them. No caller branches on a model's class."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

import pandas as pd

if TYPE_CHECKING:
    from bayeshiv.results.estimate import Estimate
    from bayeshiv.results.fit import Fit


class Model(Protocol):
    """A frozen description of a model."""

    @property
    def title(self) -> str: ...

    @property
    def fit_type(self) -> type["Fit"]: ...

    @property
    def priors(self) -> Mapping[str, Any]: ...

    def to_dict(self) -> dict[str, Any]: ...

    def design(self, cohort: Any, learned: Mapping[str, Any] | None = None) -> Any:
        """The model joined to a cohort, with `names`, `effect_names`, `notes` and `excluded`."""

    def priors_for(self, design: Any) -> Mapping[str, Any]:
        """The priors in force on a design."""

    def prior_table(self, cohort: Any) -> pd.DataFrame: ...

    def parameter_table(self, cohort: Any) -> pd.DataFrame: ...

    def fit(self, cohort: Any, *args: Any, **options: Any) -> "Fit": ...

    def reference(self, cohort: Any, *args: Any, **options: Any) -> "Estimate": ...

    def scorer(self, fit: Any) -> Any:
        """What scores a fit's predictions of subjects who are left out."""

    def simulate(self, cohort: Any = None, truth: Any = None, *, seed: Any = None) -> Any: ...

    def truth(self, cohort: Any, given: Any = None) -> dict[str, float]: ...

    def estimands(self, truth: Mapping[str, float]) -> dict[str, float]: ...
