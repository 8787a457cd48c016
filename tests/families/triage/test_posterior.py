from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeshiv as bh
from bayeshiv.families.triage import posterior
from bayeshiv.sampling import gaussian

SPREADS = np.array([1.2, 1.7, 0.11, -0.3])


@pytest.fixture(scope="module")
def small(triage):
    cohort = bh.datasets.simulated_triage(subjects=25)
    model = bh.CD4Triage(["wbc"])
    design, priors = model.design(cohort), model.priors_on(cohort)
    return model, cohort, design, priors, posterior.problem(design, priors)


def dense(design, spreads):
    sigma, level, slope, rho = spreads
    z = np.column_stack([np.ones(len(design.value)), design.fitted.time])
    between = z @ np.array([[level**2, rho * level * slope], [rho * level * slope, slope**2]]) @ z.T
    return between * (design.subject[:, None] == design.subject) + sigma**2 * np.eye(len(z))


def test_the_graph_and_the_sampler_have_the_dense_normal_likelihood(small):
    model, cohort, design, _, problem = small
    coefficients = problem.conditional(SPREADS)[0]
    exact = stats.multivariate_normal(design.matrix @ coefficients, dense(design, SPREADS))
    own = problem.subject_log_likelihood(coefficients[None], SPREADS[None])
    assert own.sum() == pytest.approx(exact.logpdf(design.value))
    graph, point = model.build(cohort), dict(zip(design.terms.names, coefficients, strict=True))
    point |= {f"{n}_log__": np.log(x) for n, x in zip(design.spreads[:3], SPREADS, strict=False)}
    point["partial_Intercept_time_logodds__"] = 2 * np.arctanh(SPREADS[3])
    logp = graph.compile_fn(
        graph.observedlogp, inputs=graph.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
    )
    assert logp(point) == pytest.approx(own.sum())


def test_the_coefficients_are_integrated_out_exactly(small):
    _, _, design, priors, problem = small

    def exact(spreads):
        prior = design.matrix / problem.precision @ design.matrix.T
        normal = stats.multivariate_normal(
            design.matrix @ problem.centre, dense(design, spreads) + prior
        )
        scales = [priors[name].arguments["sigma"] for name in design.spreads[:3]]
        own = stats.halfnorm.logpdf(spreads[:3], scale=scales) + np.log(spreads[:3])
        return normal.logpdf(design.value) + own.sum() + 2 * np.log1p(-(spreads[3] ** 2))

    points = np.array([SPREADS, [0.9, 2.5, 0.02, 0.6]])
    found = problem.evaluate(gaussian.unconstrained(points))[0]
    assert np.diff(found) == pytest.approx(np.diff([*map(exact, points)]))


def test_leaving_each_patient_out_equals_refitting(small):
    _, _, design, priors, problem = small
    for k in (0, 11, 24):
        rest = posterior.problem(design.take(np.arange(25) != k), priors)
        assert problem.without_each(SPREADS)[k] == pytest.approx(rest.conditional(SPREADS)[0], 1e-6)


def test_effects_are_drawn_from_their_conditional_normal(small):
    _, _, design, _, problem = small
    coefficients, rows = problem.conditional(SPREADS)[0], design.subject == 0
    tiled = (np.tile(x, (20_000, 1)) for x in (coefficients, SPREADS))
    drawn = problem.effects(*tiled, np.random.default_rng(0))[..., 0]
    root, z = gaussian.factor(SPREADS), design.fitted.time[rows, None] ** np.arange(2)
    gain = root @ root.T @ z.T @ np.linalg.inv(dense(design, SPREADS)[np.ix_(rows, rows)])
    residual, covariance = (
        (design.value - design.matrix @ coefficients)[rows],
        (np.eye(2) - gain @ z) @ root @ root.T,
    )
    assert (np.abs(drawn.mean(axis=1) - gain @ residual) < 0.03 * drawn.std(axis=1)).all()
    assert np.cov(drawn) == pytest.approx(covariance, rel=0.05)


def test_the_truth_is_recovered(triage):
    truth = triage.model.truth(triage.fit.cohort, {"wbc": 0.6, "corr_Intercept_time": -0.3})
    drawn = triage.model.simulate(triage.fit.cohort, truth, seed=1)
    summary = triage.model.fit(drawn, seed=1, progress=False).summary()
    assert ((summary["estimate"] - pd.Series(truth)) / summary["se"]).abs().max() < 3.5
    assert drawn.simulated


def test_the_reference_is_statsmodels_reml_and_agrees(triage):
    from statsmodels.regression.mixed_linear_model import MixedLM

    reference = triage.model.reference(triage.fit.cohort, seed=1, bootstrap=40, progress=False)
    design = triage.fit.design
    years = np.column_stack([np.ones(len(design.value)), design.fitted.time / 12])
    peer = MixedLM(design.value, design.matrix, design.subject, years).fit()
    ours = reference.summary()["estimate"]
    assert ours[design.terms.names].to_numpy() == pytest.approx(peer.fe_params, rel=2e-3)
    assert ours["sd_time"] == pytest.approx(peer.cov_re[1, 1] ** 0.5 / 12, rel=5e-3)
    assert reference.log_likelihood == pytest.approx(peer.llf, abs=1e-3)
    assert bh.compare(triage.fit, reference).passed
    # The paper's rule misses as many as it may, and no more.
    missed, low = reference.performance().table.loc["miss_rate", ["count", "of"]]
    assert missed == low // 10


@pytest.mark.slow
def test_the_fast_sampler_agrees_with_nuts_under_other_priors(small):
    """With 25 patients the priors matter. A tight one that is not normal is left to NUTS."""
    model, cohort = small[:2]
    priors = {
        "wbc": bh.Prior("StudentT", nu=3, mu=0, sigma=0.3),
        "sigma": bh.Prior("Gamma", mu=1, sigma=0.1),
    }
    fits = [
        model.with_priors(priors).fit(cohort, seed=1, sampler=x, progress=False)
        for x in ("fast", "nuts")
    ]
    assert [fit.idata.attrs["sampler"] for fit in fits] == ["independence", "nuts"]
    fast, nuts = (fit.summary() for fit in fits)
    errors = np.hypot(*(fit.convergence.table["mcse"] for fit in fits))
    assert ((fast["estimate"] - nuts["estimate"]).abs() < 4 * errors).all()
    assert fast["se"].to_numpy() == pytest.approx(nuts["se"].to_numpy(), rel=0.12)
    tight = small[3] | {"wbc": bh.Prior("StudentT", nu=3, mu=0, sigma=0.01)}
    assert posterior._fast(small[2], tight, model.rerun(fits[0], 1, 400)) is None


def test_days_and_months_give_the_same_decisions(triage):
    days = triage.cohort(triage.table.assign(time=triage.table["time"] * 30.4375), "day")
    fit = triage.model.fit(days, seed=1, progress=False)
    slopes = [x.summary()["estimate"]["time_late"] for x in (fit, triage.fit)]
    assert slopes[0] * 30.4375 == pytest.approx(slopes[1], rel=1e-4)
    ours, theirs = (x.predict(triage.cohort(triage.new)) for x in (fit, triage.fit))
    assert ours["estimate"].to_numpy() == pytest.approx(theirs["estimate"], rel=1e-3, nan_ok=True)
    assert (ours["test"] != theirs["test"]).mean() < 0.002


@pytest.mark.parametrize(
    ("times", "terms", "spreads"),
    [
        ([0, 6], ["Intercept", "baseline_cd4"], 1),
        ([0, 5, 22], ["Intercept", "baseline_cd4", "time_late", "baseline_cd4:time_late"], 3),
        ([0, 0.5, 6, 12], 6, 4),
    ],
)
def test_what_a_schedule_cannot_identify_is_dropped_and_reported(times, terms, spreads):
    plan = bh.schedule(200, times, time_unit="month").visits[["subject", "time"]]
    counts = np.random.default_rng(0).gamma(4, 50, len(plan)).round()
    model = bh.CD4Triage()
    cohort = model.simulate(
        bh.Cohort(plan.assign(cd4=counts), time_unit="month", cd4="cd4"), seed=1
    )
    fit = model.fit(cohort, seed=1, progress=False)
    assert terms in (fit.design.terms.names, len(fit.design.terms.names))
    assert len(fit.design.spreads) == spreads
    assert any("Dropped" in note and "time_early" in note for note in fit.notes) == (spreads < 4)
    assert bh.compare(fit, model.reference(cohort, seed=1, bootstrap=40, progress=False)).passed


def test_bad_options_and_markers_are_refused(triage):
    for options in ({"markers": "wbc"}, {"max_miss": 10}, {"scale": "logs"}, {"markers": ["time"]}):
        with pytest.raises(bh.DataError, match=next(iter(options)).removesuffix("s")):
            bh.CD4Triage(**options)
    table = triage.table.assign(copy=np.sqrt(triage.table["cd4"]))
    for marker, message in (("cd4", "cannot be a marker"), ("site", "number"), ("copy", "exactly")):
        with pytest.raises(bh.DataError, match=message):
            replace(triage.model, markers=[marker]).fit(triage.cohort(table), progress=False)
    with pytest.raises(bh.DataError, match="0 have baseline_cd4"):
        triage.model.fit(triage.cohort(table[table["time"] > 0]))
