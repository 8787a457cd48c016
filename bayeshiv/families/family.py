"""`fit` and `reference`, written once. A family supplies the methods that they call."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, cast

from bayeshiv.cohort import Cohort
from bayeshiv.errors import DataError
from bayeshiv.families.description import Description, check_choice, check_number, chosen_seed
from bayeshiv.families.retention import used_only
from bayeshiv.families.scoring import Scorer, with_log_likelihood
from bayeshiv.graph.priors import Prior
from bayeshiv.parallel import Workers
from bayeshiv.results import Estimate, Fit
from bayeshiv.results.convergence import LEAST_ESS
from bayeshiv.sampling.draws import Draws

MOST_CHAINS, MOST_STORED, REPLICATES = 64, 1e9, 200
# Above this many subject effects, fewer draws are stored by default.
_MANY_EFFECTS = 8000


@dataclass(frozen=True)
class Run:
    """The checked options of `fit`, with every default filled in."""

    sampler: str
    seed: int
    chains: int
    draws: int
    ess: float
    workers: Workers
    progress: bool


@dataclass(frozen=True, kw_only=True, repr=False)
class Family[Result: Fit](Description):
    """A model that can be fitted, and cross-checked by maximum likelihood."""

    fit_type: ClassVar[type[Fit]]
    estimate_type: ClassVar[type[Estimate]] = Estimate
    # The first is the default.
    samplers: ClassVar[tuple[str, ...]]

    # What a family supplies.

    @abstractmethod
    def design(self, cohort: Cohort, learned: Mapping[str, Any] | None = None) -> Any:
        """The model joined to the cohort for fitting, with `notes` on what it leaves out."""

    @abstractmethod
    def priors_for(self, design: Any) -> dict[str, Prior]:
        """The priors in force on a design."""

    @abstractmethod
    def parameter_table(self, cohort: Cohort) -> Any:
        """Each population parameter's `kind`, `meaning` and `unit`."""

    @abstractmethod
    def build(self, cohort: Cohort) -> Any:
        """The model as a plain `pm.Model`, to inspect or extend."""

    @abstractmethod
    def _sample(self, design: Any, run: Run) -> Any:
        """The posterior, as ArviZ's groups."""

    @abstractmethod
    def _maximise(
        self, design: Any, seed: int, replicates: int, workers: Any, progress: bool
    ) -> dict[str, Any]:
        """The fields of an `Estimate` that the reference engine supplies."""

    @abstractmethod
    def scorer(self, fit: Any) -> Scorer:
        """What cross-validates one of the model's fits."""

    # What a family may change.

    def priors_on(self, cohort: Cohort) -> dict[str, Prior]:
        return self.priors_for(self.design(cohort))

    def _columns(self, cohort: Cohort, design: Any) -> Iterable[str]:
        """The columns that a result keeps, apart from the measurements."""
        return design.variables

    def _outcomes(self, design: Any) -> Iterable[str]:
        """The cohort's keywords for the measurements that a result keeps."""
        return ()

    def _kept(self, cohort: Cohort, design: Any) -> Cohort:
        return used_only(cohort, self._columns(cohort, design), self._outcomes(design))

    def _stored_effects(self, design: Any) -> int:
        """How many subject effects one draw holds."""
        return len(design.subjects) * len(design.effect_names)

    def _usual_draws(self, effects: int) -> int:
        return 1000 if effects <= _MANY_EFFECTS else 500

    def _finished(self, fit: Result, design: Any) -> Result:
        return fit

    def _for_reference(self) -> Self:
        """The model whose likelihood `reference` maximises."""
        return self

    # Estimating.

    def fit(
        self,
        cohort: Cohort,
        *,
        seed: int | None = None,
        chains: int = 4,
        draws: int | None = None,
        sampler: str | None = None,
        ess: float = LEAST_ESS,
        workers: Workers = None,
        progress: bool = True,
    ) -> Result:
        """Draw the posterior, and keep drawing, up to a cap, until it has converged.

        Quantiles are then calibrated, and imputations pooled.

        Parameters
        ----------
        cohort : Cohort
        seed : int, optional
            Fixes the result. Without it one is chosen, and kept in ``fit.idata.attrs``.
        chains, draws : int
            `draws` are stored for each chain and quantile: 1,000, or 500 for `AdditiveQuantile`
            and for very large cohorts. A longer run is thinned to that number.
        sampler : str, optional
            One of the model's `samplers`, by default the first. "nuts" samples `build`'s graph
            with nutpie.
        ess : float
            The bulk and tail ESS to reach. `Fit.converged` always asks for 400.
        workers : int or dask.distributed.Client, optional
            Processes or a cluster for `AdditiveQuantile`'s list of quantiles; by default this
            machine's cores, if they would save time. The result is the same.
        progress : bool

        Warns
        -----
        ConvergenceWarning
            If the fit has not converged.
        """
        check_choice("sampler", sampler, [None, *self.samplers])
        design = self.design(cohort)
        draws = self._checked_draws(self._stored_effects(design), chains, draws, ess)
        sampler = sampler or self.samplers[0]
        run = Run(sampler, chosen_seed(seed), chains, draws, ess, workers, progress)
        fit = self._fitted(self._kept(cohort, design), design, run)
        fit.warn_unless_converged()
        return with_log_likelihood(fit)

    def _fitted(self, cohort: Cohort, design: Any, run: Run) -> Result:
        idata = self._sample(design, run)
        idata.attrs["ess"] = float(run.ess)
        fit = self.fit_type(cast(Any, self), cohort, idata, design.learned)
        return self._finished(cast(Result, fit), design)

    def rerun(self, fit: Fit, seed: int, ess: float) -> Run:
        """A silent run of the default sampler, as long as this fit's."""
        chains, draws = (fit.idata["posterior"].sizes[axis] for axis in ("chain", "draw"))
        return Run(self.samplers[0], seed, max(chains, 2), draws, ess, 1, False)

    def refit(self, fit: Fit, design: Any, seed: int, ess: float) -> Result:
        """The posterior of a part of this fit's design, for cross-validation."""
        refit = self._fitted(fit.cohort, design, self.rerun(fit, seed, ess))
        if refit.idata.attrs.get("interrupted"):
            raise KeyboardInterrupt
        vars(refit)["design"] = design
        return refit

    def _checked_draws(self, effects: int, chains: int, draws: int | None, ess: float) -> int:
        check_number("chains", chains, 1, whole=True)
        check_number("ess", ess, 1)
        if draws is None:
            draws = max(self._usual_draws(effects), int(2 * ess / chains))
        check_number("draws", draws, Draws.FEWEST, whole=True)
        if chains > MOST_CHAINS or chains * draws * effects > MOST_STORED:
            raise DataError(
                f"A fit may have {MOST_CHAINS} chains and store {MOST_STORED:,.0f} subject "
                f"effects, not {chains} and {chains * draws * effects:,}. Ask for fewer of either."
            )
        return draws

    def reference(
        self,
        cohort: Cohort,
        *,
        seed: int | None = None,
        bootstrap: int = REPLICATES,
        workers: Workers = None,
        progress: bool = True,
    ) -> Estimate:
        """Maximum likelihood by the numpy engine, which shares no likelihood with the graph.

        It has no priors or shrinkage. At a quantile it is not calibrated, so it checks the raw
        posterior.

        Parameters
        ----------
        cohort : Cohort
        seed : int, optional
        bootstrap : int
            Replicates, each of subjects drawn with replacement.
        workers : int or dask.distributed.Client, optional
            Processes or a cluster for the bootstrap; by default this machine's cores, if they
            would save time. The result is the same.
        progress : bool
        """
        return self._estimate(cohort, seed, bootstrap, workers, progress)

    def _estimate(
        self, cohort: Cohort, seed: Any, bootstrap: int, workers: Any, progress: bool, **own: Any
    ) -> Estimate:
        """`reference`, with any options of the family's `own` for `_maximise`."""
        check_number("bootstrap", bootstrap, 2 if bootstrap else 0, whole=True)
        model, seed = self._for_reference(), chosen_seed(seed)
        design = model.design(cohort)
        fields = model._maximise(design, seed, bootstrap, workers, progress, **own)
        used = self._kept(cohort, design)
        return self.estimate_type(cast(Any, model), used, seed=seed, **fields)
