"""Cross-validation of the nonlinear mixed models, through their compiled density."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.design.stages import Design
from bayeshiv.design.subjects import shifted
from bayeshiv.families import posterior
from bayeshiv.families.compiled import compiled_density, in_layout
from bayeshiv.families.scoring import (
    LEAST_REFIT_ESS,
    REFIT_ESS,
    Arrays,
    Scorer,
    pooled,
    visit_rows,
)
from bayeshiv.results import Convergence
from bayeshiv.sampling.draws import log_mean_exp

_RESPONSES = {"decay": "viral load on treatment", "rebound": "viral load after interruption"}


@dataclass(frozen=True, eq=False)
class CurveScorer(Scorer):
    """A subject's score covers all their stages at once."""

    most_cells = 400_000

    @property
    def design(self) -> Design:
        return self.fit.design

    @property
    def submodels(self) -> Mapping[str, Any]:
        return self.fit.model.parts(self.design.time_unit)

    @cached_property
    def priors(self) -> Mapping[str, Any]:
        return self.fit.model.priors_for(self.design)

    def responses(self) -> dict[str, pd.DataFrame]:
        design, found = self.design, {}
        for stage in design.stages:
            rows = design.rows[stage.name].observed
            name = _RESPONSES.get(stage.name) or self.submodels[stage.name].value_unit
            subjects = self.subjects[rows.subject]
            found[name] = visit_rows(subjects, rows.time, design.time_unit, rows.value, rows.side)
        return found

    def _integrals(self, design: Design, other: Arrays | None) -> Iterator[np.ndarray]:
        """A few subjects at a time. The fit's own draws tell where their effects lie."""
        # It brings SciPy, which a fit does without.
        from bayeshiv.resampling.marginal import SUBJECTS_AT_ONCE, CompiledSubjects

        draws, rng = pooled(self.posterior, self.picks), self.rng
        population = {name: draws[name] for name in design.names}
        places = self.subjects.get_indexer(design.subjects)
        for first in range(0, len(places), SUBJECTS_AT_ONCE):
            chosen = np.arange(len(places)) // SUBJECTS_AT_ONCE == first // SUBJECTS_AT_ONCE
            some = design.take(chosen)
            density, names = compiled_density(some, self.priors)
            own = {name: draws[name][:, places[chosen]].astype(float) for name in some.effect_names}
            effects = np.array([*shifted(some, population, own, undo=False).values()])
            table = in_layout(some, names, population)
            subjects = CompiledSubjects(density, table, effects.transpose(2, 0, 1), rng)
            yield subjects.log_likelihood(None if other is None else in_layout(some, names, other))

    def marginal(self, design: Design, draws: Arrays | None) -> np.ndarray:
        """Without `draws` it takes the fit's."""
        return np.hstack([*self._integrals(design, draws)])

    def log_likelihood(self) -> np.ndarray:
        return self.marginal(self.design, None)

    def held_out(self, chosen: np.ndarray, seed: int) -> tuple[np.ndarray, bool]:
        rest = self.design.take(~chosen)
        run = self.fit.model.rerun(self.fit, seed, REFIT_ESS)
        draws, _ = posterior.sample(rest, self.submodels, self.priors, run, seed)
        if draws.interrupted:
            raise KeyboardInterrupt
        population = {name: draws.population[name] for name in rest.names}
        convergence = Convergence.of(population, draws.subjects.values(), 0)
        flat = {name: x.ravel() for name, x in population.items()}
        scores = log_mean_exp(self.marginal(self.design.take(chosen), flat))
        return scores, not convergence.problems(LEAST_REFIT_ESS)
