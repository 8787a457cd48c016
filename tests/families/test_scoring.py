"""The integrals over subjects' effects, against quadrature of likelihoods written here."""

import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import bayeshiv as bh
from bayeshiv.families.scoring import pooled
from bayeshiv.resampling.proposal import Proposal, log_mean_exp


def quadrature(log_density, draws, points):
    """The trapezoidal rule, on a grid that spans 7 SDs either side of some draws."""
    root, (axis, step) = np.linalg.cholesky(np.cov(draws.T)), np.linspace(-7, 7, points, True, True)
    grid = np.array([*itertools.product(axis, repeat=len(root))]) @ root.T + draws.mean(axis=0)
    return logsumexp(log_density(grid)) + np.log(np.prod(step * np.diag(root)))


def of_rows(distribution, rows):
    return np.where(rows.side < 0, distribution.logcdf(rows.value), distribution.logpdf(rows.value))


def test_a_proposal_integrates_two_modes_to_one():
    rng = np.random.default_rng(1)
    draws = rng.normal(size=(3, 1, 2000)) + 8 * (rng.random((3, 1, 2000)) < 0.2)
    proposal = Proposal.like(draws, rng)
    x = proposal.draw(20_000, rng)
    target = np.log(0.8 * stats.norm.pdf(x[:, 0]) + 0.2 * stats.norm.pdf(x[:, 0], 8) + 1e-300)
    np.testing.assert_allclose(log_mean_exp(target - proposal.log_density(x), 1), 0, atol=0.02)


def test_censored_decay():
    fit = bh.ViralDecay(covariance="diagonal", covariates={"lambda1": "arm"}).fit(
        bh.datasets.simulated_decay(25), seed=1, progress=False
    )
    design, draws = fit.design, pooled(fit.idata["posterior"])
    names, rows = design.stages[0].parameters, design.rows["decay"].observed
    at = {name: draws[name].mean() for name in design.names}
    repeated = {name: np.full(200, x) for name, x in at.items()}
    ours = log_mean_exp(fit.model.scorer(fit).marginal(design, repeated))
    censored = np.bincount(rows.subject, rows.side < 0)
    assert censored.max() >= 2
    for subject in (censored.argmin(), censored.argmax()):
        own = rows.where(rows.subject == subject)
        means = np.array([at[name] for name in names])
        means[1] += at["lambda1~arm[B]"] * design.covariates["arm[B]"][subject]

        def log_density(effects, own=own, means=means):
            P1, lambda1, P2, lambda2 = effects.T[..., None]
            curve = np.logaddexp(P1 - lambda1 * own.time, P2 - lambda2 * own.time) / np.log(10)
            prior = stats.norm.logpdf(effects, means, [at[f"sd_{name}"] for name in names])
            return prior.sum(axis=1) + of_rows(stats.norm(curve, at["sigma"]), own).sum(axis=1)

        effects = np.column_stack([draws[f"subject_{name}"][:, subject] for name in names])
        assert ours[subject] == pytest.approx(quadrature(log_density, effects, 19), abs=0.03)


@pytest.mark.filterwarnings("ignore::bayeshiv.ConvergenceWarning")
def test_censored_working_likelihood_with_two_effects():
    tau, model = 0.7, bh.AdditiveQuantile("log10_viral_load ~ time + (1 + time | subject)", 0.7)
    fit = model.fit(bh.datasets.simulated_decay(25), seed=1, ess=50, draws=200, progress=False)
    rows, draws = fit.design.rows, pooled(fit.idata["posterior"])
    ours = fit.model.scorer(fit).log_likelihood()
    subject = np.bincount(rows.subject, rows.side < 0).argmax()
    own, errors = rows.where(rows.subject == subject), []
    assert own.side.any()
    effects = np.column_stack([draws[name][:, subject] for name in fit.design.effect_names])
    for k in range(0, len(ours), 20):
        at = {name: draws[name][k] for name in fit.design.names}
        sds, r = np.array([at["sd_Intercept"], at["sd_time"]]), at["corr_Intercept_time"]

        def log_density(b, at=at, sds=sds, r=r):
            line = at["Intercept"] + b[:, :1] + (at["time"] + b[:, 1:]) * own.time
            scale = at["sigma"] / np.sqrt(tau * (1 - tau))
            error = stats.laplace_asymmetric(np.sqrt(tau / (1 - tau)), line, scale)
            prior = stats.multivariate_normal.logpdf(b / sds, cov=[[1, r], [r, 1]])
            return prior - np.log(sds).sum() + of_rows(error, own).sum(axis=1)

        # The grid follows this draw's SDs, which can be far under their usual size.
        spread = effects * sds / [draws["sd_Intercept"].mean(), draws["sd_time"].mean()]
        errors.append(ours[k, subject] - quadrature(log_density, np.vstack([spread, -spread]), 101))
    assert abs(np.mean(errors)) < 0.05
    assert np.std(errors) < 0.15


@pytest.mark.usefixtures("real_data")
def test_exact_times_of_death_score_the_same_in_any_unit():
    table, fits = bh.datasets.ddi_ddc(), {}
    table = table[table["patient"].isin(table["patient"].unique()[:80])]
    model = bh.JointSurvival(marker="cd4", hazard="drug + C(prevOI, ref='noAIDS')", cuts=[])
    for unit, factor in {"month": 1, "year": 1 / 12}.items():
        cohort = bh.Cohort(
            table.assign(obstime=table["obstime"] * factor, Time=table["Time"] * factor),
            subject="patient", time="obstime", time_unit=unit,
            sqrt_cd4="CD4", event="death", event_time="Time",
        )  # fmt: skip
        fits[unit] = model.fit(cohort, seed=1, draws=500, progress=False)
    assert bh.rank(fits, refits=0).table["difference"].min() > -0.5
