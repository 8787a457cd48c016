"""The fit of an additive quantile model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import stdtr

from bayeshiv.design.stages import SIDES
from bayeshiv.errors import DataError
from bayeshiv.families.description import check_number, generator
from bayeshiv.families.evidence import Curves, Replicas, Residuals
from bayeshiv.families.quantile import prediction, replication, rows, shares, summaries
from bayeshiv.families.quantile.parameters import priors_in_force
from bayeshiv.families.quantile.patients import Patients, patients_of
from bayeshiv.families.quantile.posterior import read_calibrated
from bayeshiv.families.quantiles import ByQuantile
from bayeshiv.families.simulation import prior_values
from bayeshiv.graph.additive import build_graph
from bayeshiv.names import level_name
from bayeshiv.resampling.calibration import Calibrated
from bayeshiv.results import Check, Convergence, Exhibit, Fit, findings
from bayeshiv.results.check import by_quantity

# Percentiles and chances need supported quantiles at least this low and this high.
GRID_SPAN = 0.25, 0.75
_MOST_PRIOR_SHIFT = 3


@dataclass(frozen=True, eq=False, repr=False)
class QuantileFit(ByQuantile, Fit):
    """Calibrated results. `idata` and `posterior_summary` hold the raw posterior.

    With a list of quantiles, tables gain an outer index level `quantile`.
    """

    model: Any
    caption: ClassVar[str] = (
        "Estimates, 95% intervals and standard errors, calibrated for the working likelihood, "
        "clustering and few visits. Sigma and the smooths' SDs are the raw posterior's."
    )

    @cached_property
    def calibrated(self) -> dict[float, Calibrated]:
        """By quantile: the coefficients' `estimate` and `covariance`, and draws."""
        return read_calibrated(self.idata)

    @property
    def _fits(self) -> list[Calibrated]:
        return list(self.calibrated.values())

    def _stacked(self, tables: Mapping[float, pd.DataFrame]) -> pd.DataFrame:
        return self.model.stacked(tables)

    @cached_property
    def convergence(self) -> Convergence:
        posterior = self.idata["posterior"]
        arrays = [posterior[n].values for n in (*self.design.effect_names, *self.design.smooths)]
        vectors = [x.reshape(*x.shape[:2], -1) for x in arrays]
        others = (f"at {q:g} {why}" for q, each in self.calibrated.items() for why in each.problems)
        return replace(
            Convergence.of(self.population(), vectors, self._diverged), others=(*others,)
        )

    @property
    def supported(self) -> bool:
        """Whether the data can support every quantile. `notes` says why not."""
        return all(each.supported for each in self._fits)

    @property
    def notes(self) -> list[str]:
        notes = [*(each.reason for each in self._fits if each.reason), *super().notes]
        if (shift := max(each.prior_shift for each in self._fits)) > _MOST_PRIOR_SHIFT:
            notes.append(
                f"A prior moves its coefficient by {shift:.0f} standard errors. The effects' SDs, "
                "and so percentiles and new subjects' predictions, do not allow for that conflict."
            )
        return notes

    def reported(self) -> pd.DataFrame:
        raw = self.posterior_summary()
        return self._stacked(
            {
                q: summaries.parameters(
                    self.design, raw.loc[q] if self.model.several else raw, each
                )
                for q, each in self.calibrated.items()
            }
        )

    # The paper's tables.

    def coefficient_table(self) -> pd.DataFrame:
        """The paper's Table 3: `estimate`, `se` and `p` of each term, with columns by quantile.

        A smooth's row is its trend: the slope of the straight line that is closest to it.
        """
        self.warn_unless_converged()
        weights, tables = summaries.term_weights(self.design), {}
        for q, each in self.calibrated.items():
            table = summaries.contrasts(each, np.array([*weights.values()])).set_axis([*weights])
            table["p"] = 2 * stdtr(table["df"], -(table["estimate"] / table["se"]).abs())
            tables[q] = table[["estimate", "se", "p"]].assign(supported=each.supported)
        return pd.concat(tables, axis=1, names=["quantile", None]).rename_axis("term")

    def variance_table(self) -> pd.DataFrame:
        """The paper's Table 4: the variance of each effect and smooth, with columns by quantile."""
        names = [*self.design.effects, *self.design.smooths]
        summary, tables = self.summary(), {}
        for q, each in self.calibrated.items():
            table = (summary.loc[q] if self.model.several else summary).loc[
                [f"sd_{n}" for n in names]
            ]
            variances = (table[prediction.INTERVAL] ** 2).set_axis(names)
            tables[q] = variances.assign(supported=each.supported)
        return pd.concat(tables, axis=1, names=["quantile", None]).rename_axis("term")

    def smooths(self, at: Sequence[float] | None = None) -> pd.DataFrame:
        """Each smooth `term` with its pointwise 95% band, over its range or `at` given values."""
        self.warn_unless_converged()
        x = None if at is None else np.atleast_1d(np.asarray(at, float))
        return summaries.smooths(self.design, self._fits, x)

    # Predictions.

    def _visits(self, cohort: Any) -> tuple[Any, pd.DataFrame]:
        self.warn_unless_converged()
        cohort = self.cohort if cohort is None else cohort
        design = rows.every_visit(self.design.formula, cohort, self.learned, False)
        return design.take(rows.complete(design)), cohort.timeline()

    def _patients(self, design: Any, fits: Any, seed: int | None, new_subjects: bool) -> Patients:
        return patients_of(design, self.design, fits, generator(self, seed), new_subjects)

    def _grid(self, required: bool = True) -> list[Calibrated]:
        supported = [each for each in self._fits if each.supported]
        levels = [each.quantile for each in supported]
        if len(levels) > 2 and levels[0] <= GRID_SPAN[0] and levels[-1] >= GRID_SPAN[1]:
            return supported
        if required:
            raise DataError(
                f"Percentiles and chances need three supported quantiles, from {GRID_SPAN[0]} or "
                f"less to {GRID_SPAN[1]} or more, and this fit has {levels}. Fit a list such as "
                "quantile=[0.1, 0.25, 0.5, 0.75, 0.9]."
            )
        return []

    def predict(
        self, cohort: Any = None, *, seed: int | None = None, new_subjects: bool = False
    ) -> pd.DataFrame:
        """The subject's own quantile at each visit of `cohort`, in the same order.

        `estimate`, `lower` and `upper` are on the formula's scale, and the `original_` columns on
        that of the response's column. `basis` is "fitted", "own visits" or "population", for a
        subject who has no value. `extrapolated` marks a covariate outside the fitted range.
        """
        design, timeline = self._visits(cohort)
        patients = self._patients(design, self._fits, seed, new_subjects)
        return self._stacked(prediction.subject_quantiles(patients, timeline, self._fits))

    subject_quantiles = predict

    def population_percentiles(
        self, cohort: Any = None, percents: Sequence[float] = summaries.PERCENTS
    ) -> pd.DataFrame:
        """Percentiles among all subjects with each visit's covariates, by `percentile` and visit.

        They are wider apart than one subject's quantiles, since subjects differ.
        """
        wanted = sorted(set(np.atleast_1d(percents).tolist()))
        for percent in wanted:
            check_number("A percentile, from 1 to 99,", percent, 1, most=99)
        tables = prediction.population_percentiles(*self._visits(cohort), self._grid(), wanted)
        return pd.concat(tables, names=["percentile"])

    def _threshold(self, threshold: float | None) -> float | None:
        if threshold is None:
            keyword = self.learned["keywords"][self.design.formula.response.column]
            return {"cd4": 200, "sqrt_cd4": 200**0.5}.get(keyword)
        check_number("threshold", threshold, -np.inf)
        if not np.isfinite(self.design.formula.response.forward(np.float64(threshold))):
            raise DataError(f"{self.design.formula.response.text} has no value at {threshold}.")
        return threshold

    def chance_below(
        self,
        threshold: float | None = None,
        cohort: Any = None,
        *,
        seed: int | None = None,
        new_subjects: bool = False,
    ) -> pd.DataFrame:
        """The chance that a measurement at each visit is under `threshold`.

        `threshold` is in the unit of the response's column; for CD4 the default is 200 cells/µL.
        `beyond_grid` marks a chance outside the supported quantiles, which is extrapolated.
        """
        if (threshold := self._threshold(threshold)) is None:
            raise DataError("The response is not the cohort's CD4 count, so give a threshold.")
        grid, (design, timeline) = self._grid(), self._visits(cohort)
        levels = np.array([each.quantile for each in grid])
        level = design.formula.response.forward(np.float64(threshold))
        patients = self._patients(design, grid, seed, new_subjects)
        return prediction.chances(patients, timeline, levels, level)

    def derived(self, by: str | None = None, *, threshold: float | None = None) -> pd.DataFrame:
        """Averages over the fitted visits, as if all had each level of `by`, and differences.

        `subject_quantile_` rows are those of a subject with no effects. With a grid of supported
        quantiles, the population's percentiles and the chance under `threshold` follow.
        """
        self.warn_unless_converged()
        groups, grid = summaries.groups(self.design, by), self._grid(threshold is not None)
        table = summaries.derived(groups, self._fits, grid, self._threshold(threshold))
        return table.loc["all"] if by is None else table

    def _along(self, along: str | None, by: str | None = None) -> str:
        """By default time, or else the numeric covariate with the most values."""
        variables, keywords = self.design.variables, self.learned["keywords"]
        numeric = [name for name in self.learned["ranges"] if name != by]
        if not numeric or along not in (None, *numeric):
            raise DataError(f"A curve runs along a numeric covariate; the fit has {numeric}.")
        return along or max(numeric, key=lambda n: (keywords[n] == "time", variables[n].nunique()))

    def curves(self, by: str | None = None, *, along: str | None = None) -> pd.DataFrame:
        """A typical subject's quantiles `along` one covariate, averaged over the others."""
        self.warn_unless_converged()
        groups = summaries.groups(self.design, by)
        return summaries.typical_curves(groups, self._fits, self._along(along, by))

    def observations(self) -> pd.DataFrame:
        """The rows fitted: `subject`, `time`, `value` on the formula's scale, and `side`."""
        fitted = self.design.rows
        columns = {"subject": np.array(self.design.subjects)[fitted.subject], "time": fitted.time}
        return pd.DataFrame(columns | {"value": fitted.value, "side": map(SIDES.get, fitted.side)})

    # Checks.

    @classmethod
    def prior_replicas(
        cls, model: Any, cohort: Any, design: Any, draws: int, rng: np.random.Generator
    ) -> Sequence[Replicas]:
        graph = build_graph(design, priors_in_force(design, model.priors), [model.central])
        truths = pd.DataFrame(prior_values(graph, design.names, draws, rng))
        return [replication.from_prior(design, truths, model.central, rng)]

    def _curves(self) -> Curves:
        patients = self._patients(self.design, self._fits, None, False)
        return replication.curves(patients, self._fits)

    def replicas(self, draws: int, rng: np.random.Generator) -> Sequence[Replicas]:
        central = self.calibrated[self.model.central]
        return [replication.from_posterior(self.design, central, draws, rng), self._curves()]

    def residuals(self, draws: int, rng: np.random.Generator) -> Sequence[Residuals]:
        # With no supported curve, the least extreme one is the best that the fit has.
        fits = [x for x in self._fits if x.supported] or [self.calibrated[self.model.central]]
        patients = self._patients(self.design, fits, None, False)
        return [replication.residuals(patients, [each.quantile for each in fits], draws)]

    def check_shares(self) -> Check:
        """The share of rows under each fitted curve, overall and by third of the follow-up."""
        table = shares.shares_under(self._curves())
        draw = partial(self._figure, "shares_under", table)
        return Check("Rows under each curve", table, *shares.verdict(table), draw=draw)

    # Plots.

    def _figure(self, name: str, *tables: Any, clinical: bool = False) -> Any:
        from bayeshiv.plots import quantiles

        draw, scale = getattr(quantiles, name), replication.scale(self.design)
        if clinical and scale.unit:
            return draw(*tables, f"{scale.name} ({scale.unit})", self.caution, scale.clinical)
        return draw(*tables, self.design.formula.response.text, self.caution)

    def _axis(self, name: str) -> str:
        timed = self.learned["keywords"].get(name) == "time"
        return replication.time_label(self.design) if timed else name

    def _points(self, along: str) -> pd.DataFrame:
        return self.observations().assign(x=self.design.variables[along].to_numpy(float))

    def plot(self, by: str | None = None, *, along: str | None = None) -> Any:
        """A typical subject's quantiles over the data, with a panel for each level of `by`."""
        points = self._points(along := self._along(along, by))
        levels = "all" if by is None else list(map(level_name, self.design.variables[by].tolist()))
        curves = self.curves(by, along=along).assign(covariate=self._axis(along))
        return self._figure("typical", curves, points.assign(group=levels), clinical=True)

    def plot_observed(self) -> Any:
        """The paper's Figure 2: the data and their running quantiles, along each smooth."""
        names = [name for smooth in self.design.formula.smooths for name in smooth.of.reads]
        points = {self._axis(name): self._points(name) for name in names or [self._along(None)]}
        return self._figure("observed", points, self.model.quantiles, clinical=True)

    def plot_smooths(self) -> Any:
        """The paper's Figure 3: each smooth at each quantile, with calibrated bands."""
        table = self.smooths()
        return self._figure("smooths", table.assign(covariate=table["covariate"].map(self._axis)))

    def plot_coefficients(self) -> Any:
        """Each coefficient against the quantile, with calibrated intervals."""
        table = self.summary()
        table = table if self.model.several else pd.concat({self.model.quantile: table})
        fixed = table[table.index.get_level_values(1).isin(list(self.design.fixed))]
        return self._figure("coefficients", fixed)

    def exhibits(self, groupings: Sequence[str | None]) -> Iterator[Exhibit]:
        text = "Calibrated 95% intervals. A hollow mark or dotted line is an unsupported quantile."
        response = self.design.formula.response.text
        found = findings.of_coefficients(self.reported().join(self.parameters), response)
        yield Exhibit("Coefficients by quantile", text, None, self.plot_coefficients(), found)
        table = self.coefficient_table().stack("quantile")
        yield Exhibit("Terms", "A smooth's trend is the slope of the line closest to it.", table)
        if self.design.smooths:
            text = "Each smooth has mean 0 over the visits. Bands are pointwise and calibrated."
            yield Exhibit("Smooths", text, figure=self.plot_smooths())
            text = "Sample quantiles in bins, across all subjects and with no model."
            yield Exhibit("Observed values", text, figure=self.plot_observed())
        if self.design.smooths or self.design.effects:
            text = "Of the subjects' effects, and of each smooth's coefficients."
            yield Exhibit("Variances", text, self.variance_table().stack("quantile"))
        text = (
            "Over the fitted visits. A subject quantile describes one typical subject's values, "
            "and a population percentile the values of all subjects together."
        )
        for by in groupings:
            heading, table = "Clinical quantities" + f" by {by}" * bool(by), self.derived(by)
            found = findings.of_quantities(table, by) if by == groupings[0] else []
            yield Exhibit(heading, text, by_quantity(table), findings=found)
