"""The fit of a joint model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from bayeshiv.design.hazard import FollowUp
from bayeshiv.design.joint import JointDesign
from bayeshiv.errors import DataError
from bayeshiv.families import assembly, prediction, quantities
from bayeshiv.families.description import check_number, generator
from bayeshiv.families.evidence import Replicas, Residuals, Scale
from bayeshiv.families.joint import groups, joining, paths, replication, survival
from bayeshiv.families.joint.parameters import submodels
from bayeshiv.families.joint.reported import CalibratedFit
from bayeshiv.families.outputs import is_by_subject
from bayeshiv.families.parameters import stage_table
from bayeshiv.families.patients import Patients, fitted_patients, patients_of
from bayeshiv.families.replication import columns, residuals, thinned
from bayeshiv.families.simulation import draw_prior
from bayeshiv.graph.mixed import build_graph
from bayeshiv.names import label, level_name
from bayeshiv.results import Exhibit, findings
from bayeshiv.units import days_in

_INTERVAL = ["estimate", "lower", "upper"]
_HORIZONS, _PLOTTED_TIMES = 10, 24


def _stages(model: Any, design: JointDesign) -> pd.DataFrame:
    table = stage_table(design, submodels(model, design))
    if hazard := design.hazard:
        equation = " + ".join(["log hazard ~ the piece's own", *hazard.terms])
        table.loc["hazard"] = "Death", equation, table["time_label"].iloc[0], "Survival", False
    return table


@dataclass(frozen=True, eq=False, repr=False)
class JointFit(CalibratedFit):
    """With quantiles, results are calibrated; `idata` and `posterior_summary` hold the raw ones.

    With a list of quantiles, tables gain an outer index level `quantile`.
    """

    @property
    def stages(self) -> pd.DataFrame:
        return _stages(self.model, self.design)

    @property
    def _cd4(self) -> Scale | None:
        return replication.cd4_scale(self.design)

    # Survival.

    def _require_hazard(self) -> Any:
        self.warn_unless_converged()
        if self.design.hazard is None:
            raise DataError("The fitted cohort records no deaths, so the fit has no hazard.")
        return self.design.hazard

    def hazard_ratios(self) -> pd.DataFrame:
        """Each term's median ratio with its 95% interval, and what change it is `per`."""
        hazard, draws, rows = self._require_hazard(), self.reported_draws(), {}
        for term, name in zip(hazard.terms, hazard.coefficients, strict=True):
            linked = term in hazard.links
            per = f"1 {self.design.trend.label}" if term == "cd4" else "1 unit"
            per = "against the first level" if term.endswith("]") and ":" not in term else per
            ratios = np.exp(draws[name] * (draws[f"sd_{term}"] if linked else 1))
            bounds = np.quantile(ratios, [0.5, 0.025, 0.975])
            rows[term] = *bounds, "1 SD between subjects" if linked else per
        table = pd.DataFrame.from_dict(rows, orient="index", columns=[*_INTERVAL, "per"])
        return table.rename_axis("term")

    def _joined(self, cohort: Any) -> JointDesign:
        if cohort is None:
            return self._described.design
        design = joining.joined(self.model, cohort, self.learned)
        return replace(design, errors=self._described.design.errors)

    def _stretch(self, cohort: Any) -> float:
        """One of the cohort's time units, in the fit's."""
        return days_in((cohort or self.cohort).time_unit) / days_in(self.design.time_unit)

    def _landmarks(self, design: JointDesign, landmark: float, cohort: Any) -> np.ndarray:
        check_number("landmark", landmark, 0)
        return np.full(len(design.subjects), landmark * self._stretch(cohort))

    def _patients(self, design: JointDesign, rng: Any, new_subjects: bool) -> Patients:
        # Someone whose fate is not given was at least alive at their last visit.
        given, seen = design.follow_up, design.last_seen
        alive, ended = (np.where(given.known, x, seen) for x in (given.alive, given.ended))
        design = replace(design, follow_up=FollowUp(alive, ended, given.died))
        return patients_of(self._described, design, self._priors, rng, new_subjects)

    def survival(
        self,
        cohort: Any = None,
        *,
        landmark: float | None = None,
        horizons: Sequence[float] | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Each patient's chance of being alive some time after a landmark, with no refit.

        It rests on their visits up to the landmark and on their being alive then. Nothing later is
        used, not even a recorded death. Someone dead by then gets no estimate.

        Parameters
        ----------
        cohort : Cohort, optional
            By default the fitted one. Give each patient's whole history.
        landmark : float, optional
            A time since the start, in that cohort's unit. By default each patient's last value.
        horizons : list of float, optional
            Times after the landmark. By default they run from 0 to the length of the follow-up.

        Returns
        -------
        DataFrame
            `subject`, `landmark`, `horizon`, `time`, the chance as `estimate`, and the 95% interval
            of the patient's own curve. `basis` is as in `predict`, and `extrapolated`
            marks times past the fitted follow-up.
        """
        self._require_hazard()
        design, last = self._joined(cohort), np.nanmax(self.design.follow_up.ended)
        stretch, landmarks, span = self._stretch(cohort), design.last_seen, last
        if landmark is not None:
            landmarks = self._landmarks(design, landmark, cohort)
            span = last - landmarks[0] if landmarks[0] < last else last
        later = np.linspace(0, span, _HORIZONS + 1)
        if horizons is not None:
            later = prediction.checked_times("Each horizon", horizons) * stretch
        patients = self._patients(design.until(landmarks), generator(self, seed), True)
        table = survival.of_patients(patients, landmarks, later)
        extrapolated = table["time"] > last * (1 + 1e-9)
        table[["landmark", "horizon", "time"]] /= stretch
        dead = design.follow_up.died & (design.follow_up.ended <= landmarks)
        table.loc[np.repeat(dead, len(later)), _INTERVAL] = np.nan
        basis = np.repeat(np.where(dead, "died before the landmark", patients.basis), len(later))
        return table.assign(basis=basis, extrapolated=extrapolated)

    @cached_property
    def _incomplete(self) -> dict[str | None, str]:
        """By covariate, why survival in its groups is not to be trusted."""
        factors = self.design.factors if self.design.hazard else []
        effects = self.effects() if factors else pd.DataFrame()
        found = {by: groups.unexplained(self.design, effects, by) for by in factors}
        return {by: why for by, why in found.items() if why}

    @property
    def notes(self) -> list[str]:
        return [*self._incomplete.values(), *super().notes]

    def survival_curves(self, by: str | None = None) -> pd.DataFrame:
        """The share alive that the model expects of each `group`, with Turnbull's estimate.

        A column `caution` appears if the groups' markers differ in a way that the model omits.
        """
        from bayeshiv.reference.turnbull import turnbull

        self._require_hazard()
        design, known = self.design, self.design.follow_up.known
        levels = {"all": known}
        if by is not None:
            names = self._groups(by)
            labels = design.variables[by].map(level_name).to_numpy()
            levels = {name: known & (labels == name) for name in names}
        tables = []
        for name, chosen in levels.items():
            if chosen.any():
                own = design.follow_up.where(chosen)
                times = np.linspace(0, own.ended.max(), _PLOTTED_TIMES + 1)
                draws = survival.of_population(design.take(chosen), self.reported_draws(), times)
                bands = dict(zip(_INTERVAL, prediction.band(draws).T, strict=True))
                observed = turnbull(own.alive, np.where(own.died, own.ended, np.inf))(times)
                tables.append(
                    pd.DataFrame({"group": name, "time": times, **bands, "observed": observed})
                )
        table = pd.concat(tables, ignore_index=True)
        return table.assign(caution=self._incomplete[by]) if by in self._incomplete else table

    def plot_survival(self, by: str | None = None) -> Any:
        """Predicted survival against a nonparametric estimate that respects interval censoring."""
        from bayeshiv.plots.survival import survival_curves

        incomplete = "INCOMPLETE: the groups' markers differ" * (by in self._incomplete)
        note = ". ".join(filter(None, [self.caution, incomplete]))
        return survival_curves(self.survival_curves(by), self.stages.loc["hazard"], note)

    # The markers.

    def _groups(self, by: str | None) -> dict[str, JointDesign]:
        return assembly.groups(self.design, by, partial(joining.recoded, self.model))

    def derived(self, by: str | None = None, *, times: Any = None) -> pd.DataFrame:  # type: ignore[override]
        """Half-lives at the mean CD4, and the share alive at `times`, for each level of `by`."""
        self.warn_unless_converged()
        if by == "subject":
            raise DataError("For each subject, use fit.survival() and fit.predict().")
        design, unit = self.design, self.design.time_unit
        draws: dict[str, dict[str, np.ndarray]] = {}
        if times is None:
            last = np.nanmax(design.follow_up.ended) if design.hazard else 0
            times = [float(f"{last * share:.2g}") for share in (0.25, 0.5, 0.9)]
        times, units = prediction.checked_times("Each of the times", times), {}
        for level, group in self._groups(by).items():
            draws[level] = found = {}
            for quantile in self.model.quantiles if design.stage("decay") else ():
                typical = quantities.typical_subject(group, self.reported_draws(quantile))
                unsupported = ", UNSUPPORTED" * bool(self._verdicts.get(quantile, {}).get("reason"))
                for k in (1, 2):
                    name = label(
                        (quantile, f"half_life{k}") if self.model.several else f"half_life{k}"
                    )
                    found[name] = quantities.half_life(typical[f"subject_lambda{k}"][:, 0])
                    units[name] = f"{unit}s{unsupported}"
            if design.hazard:
                shares = survival.of_population(group, self.reported_draws(), times)
                chance = "chance" + ", INCOMPLETE (see notes)" * (by in self._incomplete)
                for time, share in zip(times, shares.T, strict=True):
                    found[name := f"alive_at_{unit}_{time:g}"], units[name] = share, chance
        if not units:
            raise DataError("With no viral load and no deaths, the fit has only fit.summary().")
        return quantities.by_group(draws, units, by)

    def predict(  # type: ignore[override]
        self,
        cohort: Any = None,
        *,
        seed: int | None = None,
        new_subjects: bool = False,
        landmark: float | None = None,
    ) -> pd.DataFrame:
        """The marker at each visit of `cohort`, in the same order, if the subject is alive.

        With a quantile, `estimate`, `lower` and `upper` are the subject's own quantile of log10
        viral load and its 95% interval. With normal errors the columns are those of `ViralDecay`.
        With a `landmark`, in the cohort's time unit, only the visits up to then inform the path.
        """
        self.warn_unless_converged()
        design, (noise, effects) = self._joined(cohort), generator(self, seed).spawn(2)
        if landmark is not None:
            design = design.until(self._landmarks(design, landmark, cohort))
        patients = self._patients(design, effects, new_subjects or landmark is not None)
        timeline = (self.cohort if cohort is None else cohort).timeline()
        if not self._calibrated:
            return prediction.predictions(patients, timeline, noise)
        moved = [paths.moved(patients, self._shift(q)) for q in self._verdicts]
        tables = zip(self._verdicts.items(), paths.quantiles(moved, timeline), strict=True)
        return self.model.stacked({q: x.assign(supported=not v["reason"]) for (q, v), x in tables})

    def curves(  # type: ignore[override]
        self,
        by: str | None = None,
        *,
        times: Sequence[float] | None = None,
        cohort: Any = None,
        subjects: Any = None,
        seed: int | None = None,
        new_subjects: bool = False,
    ) -> pd.DataFrame:
        """As for decay. Of several quantiles, groups and subjects get the most central."""
        self.warn_unless_converged()
        if is_by_subject(by, cohort, subjects):
            if cohort is None:
                patients = fitted_patients(self._described, subjects)
            else:
                patients = self._patients(self._joined(cohort), generator(self, seed), new_subjects)
            if self._calibrated:
                patients = paths.moved(patients, self._shift(self.model.central))
            return prediction.curve_table(self.design, prediction.own_curves(patients), times)
        if by is None and self.model.several:
            given = {f"τ = {q:g}": (self.design, self.reported_draws(q)) for q in self._verdicts}
        else:
            given = {name: (x, self.reported_draws()) for name, x in self._groups(by).items()}
        typical = {name: partial(prediction.typical_curve, *x) for name, x in given.items()}
        return prediction.curve_table(self.design, typical, times)

    def observations(self) -> pd.DataFrame:
        return prediction.observations(fitted_patients(self._described), generator(self, None))

    def effects(self) -> pd.DataFrame:
        return prediction.effects(fitted_patients(self._described))

    # The evidence for checks. With quantiles it is that of the calibration's error.

    @classmethod
    def prior_replicas(
        cls, model: Any, cohort: Any, design: Any, draws: int, rng: np.random.Generator
    ) -> Sequence[Replicas]:
        graph = build_graph(design, model.priors_for(design))
        population = columns(draw_prior(design, graph, draws, rng))
        return replication.replicas(design, population, _stages(model, design), rng)

    def replicas(self, draws: int, rng: np.random.Generator) -> Sequence[Replicas]:
        patients = thinned(fitted_patients(self._described), draws)
        found = replication.replicas(self._described.design, patients.population, self.stages, rng)
        if self._calibrated:
            moved = {q: paths.moved(patients, self._shift(q)) for q in self._verdicts}
            supported = [not verdict["reason"] for verdict in self._verdicts.values()]
            found.append(replication.curves(moved, supported, self.stages))
        return found

    def residuals(self, draws: int, rng: np.random.Generator) -> Sequence[Residuals]:
        patients = thinned(fitted_patients(self._described), draws)
        found = residuals(patients, self.stages, replication.cd4_scale(self.design))
        return [*found, replication.death_residuals(patients)] if self.design.hazard else found

    def exhibits(self, groupings: Sequence[str | None]) -> Iterator[Exhibit]:
        if self.design.hazard:
            text = "Posterior medians. A ratio under 1 means a lower risk of death."
            ratios = self.hazard_ratios()
            steps = ratios["per"].str.removesuffix(" between subjects").to_dict()
            found = findings.of_ratios(ratios, "hazard of death is", steps, self.parameters)
            yield Exhibit("Hazard ratios", text, ratios, findings=found)
            text = "The model's share alive, against Turnbull's estimate, which assumes no model."
            for by in groupings:
                suffix = f" by {by}" * bool(by)
                whole = f"{text} {self._incomplete.get(by, '')}".strip()
                yield Exhibit(f"Survival{suffix}", whole, figure=self.plot_survival(by))
        yield self._curve_exhibit(None)
        if self.design.hazard or self.design.stage("decay"):
            yield from (self._quantities(by, by == groupings[0]) for by in groupings)
