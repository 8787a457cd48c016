import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import bayeshiv as bh
from bayeshiv.families.compiled import compiled_prior
from bayeshiv.graph.priors import Prior

QUIET = {"seed": 1, "progress": False}


def loads(subjects=40, seed=0):
    """Simulated viral loads with a trend, censored on both sides."""
    rng = np.random.default_rng(seed)
    who, time = np.repeat(np.arange(subjects), 8), np.tile(np.arange(8.0), subjects)
    level = 3.6 - 0.2 * time + rng.normal(0, 0.5, subjects)[who]
    level += rng.normal(0, 0.12, subjects)[who] * time + rng.laplace(0, 0.25, len(who))
    table = pd.DataFrame({"id": who, "week": time, "age": rng.uniform(20, 60, subjects)[who]})
    limits = {"limit": 100, "upper_limit": 30000}
    table["rna"] = 10**level
    return bh.Cohort(table, subject="id", time="week", time_unit="week", viral_load="rna", **limits)


@pytest.mark.parametrize("tau", [0.1, 0.5, 0.8])
def test_both_sides_match_quantreg_on_heteroscedastic_data(tau):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"subject": range(1500), "time": 0, "year": rng.uniform(2000, 2010, 1500)})
    table["arm"] = rng.choice(["A", "B"], 1500)
    table["y"] = 0.5 * table["year"] + (table["year"] - 1999) * rng.exponential(size=1500)
    # Its iterations need a covariate near 0.
    theirs = smf.quantreg("y ~ I(year - 2005) + arm", table).fit(q=tau, max_iter=5000)
    weights = np.array([[1, 0, -2005], [0, 0, 1], [0, 1, 0]])
    assert list(theirs.params.index)[1:] == ["arm[T.B]", "I(year - 2005)"]
    expected, se = (
        weights @ theirs.params,
        np.sqrt(np.diag(weights @ theirs.cov_params().values @ weights.T)),
    )
    model, cohort = bh.AdditiveQuantile("y ~ year + arm", tau), bh.Cohort(table, time_unit="year")
    fit = model.fit(cohort, **QUIET).summary().iloc[:3]
    reference = model.reference(cohort, bootstrap=100, workers=1, **QUIET).summary().iloc[:3]
    assert list(fit.index) == ["Intercept", "year", "arm[B]"]
    assert np.abs((reference["estimate"] - expected) / se).max() < 0.05
    assert np.abs((fit["estimate"] - expected) / se).max() < 0.5
    assert_allclose(fit["se"], reference["se"], rtol=0.35)


def test_the_graph_is_the_model_with_censoring_on_both_sides():
    cohort = loads()
    model = bh.AdditiveQuantile("log10(rna) ~ age + s(week, k=5) + (1 | id)", 0.3)
    graph, design, rng = model.build(cohort), model.design(cohort), np.random.default_rng(1)
    point = {k: x + rng.normal(0, 0.01, x.shape) for k, x in graph.initial_point().items()}
    location = point["Intercept"] + point["age"] * design.fixed["age"]
    location += design.smooths["s(week)"] @ point["z_s(week)"] * np.exp(point["sd_s(week)_log__"])
    location += point["subject_Intercept"][design.rows.subject]
    error = stats.laplace_asymmetric(
        np.sqrt(3 / 7), location, np.exp(point["sigma_log__"]) / 0.21**0.5
    )
    visits, y = cohort.visits, cohort.visits["log10_viral_load"]
    assert min(visits["below"].sum(), visits["above"].sum()) > 3
    rows = np.select(
        [visits["below"], visits["above"]], [error.logcdf(y), error.logsf(y)], error.logpdf(y)
    )
    assert graph.compile_logp(graph.observed_RVs)(point) == pytest.approx(rows.sum())
    several = bh.AdditiveQuantile(model.formula, [0.3, 0.6]).build(cohort)
    assert len(several.free_RVs) == 2 * len(graph.free_RVs)
    assert "q0.6::age" in several.named_vars


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeshiv.errors.ConvergenceWarning")
def test_gibbs_agrees_with_nuts_under_censoring_and_other_priors(monkeypatch):
    # NUTS is slow on this likelihood's kink, so it gets one attempt, and its errors count.
    monkeypatch.setattr("bayeshiv.sampling.nuts.ATTEMPTS", ((0.85, 1),))
    priors = {
        "age": Prior("Laplace", mu=0.02, b=0.004),
        "sigma": Prior("Gamma", mu=0.15, sigma=0.01),
        "sd_time": Prior("Exponential", scale=0.03),
    }
    formula = "log10_viral_load ~ age + s(time, k=4) + (1 + time | subject)"
    model, cohort = bh.AdditiveQuantile(formula, 0.3, priors=priors), loads(20)
    ours, theirs = (model.fit(cohort, sampler=each, draws=600, **QUIET) for each in (None, "nuts"))
    error = np.hypot(ours.convergence.table["mcse"], theirs.convergence.table["mcse"])
    one, other = ours.posterior_summary(), theirs.posterior_summary()
    assert ((one["estimate"] - other["estimate"]).abs() / error).max() < 3.5
    light_tailed = one.index != "sd_s(time)"
    assert_allclose(one["se"][light_tailed], other["se"][light_tailed], rtol=0.15)
    one, other = ours.summary().loc["Intercept"], theirs.summary().loc["Intercept"]
    assert one["estimate"] == pytest.approx(other["estimate"], abs=0.3 * one["se"])


def test_the_compiled_prior_is_pymcs_and_each_bulk_lies_inside():
    import ctypes

    priors = {
        Prior("Cauchy", alpha=1, beta=2): stats.cauchy(1, 2),
        Prior("LogNormal", mu=-1, sigma=0.5): stats.lognorm(0.5, scale=np.exp(-1)),
        Prior("HalfCauchy", beta=2): stats.halfcauchy(0, 2),
        Prior("HalfNormal", sigma=2): stats.halfnorm(0, 2),
        Prior("Exponential", lam=4): stats.expon(0, 0.25),
        Prior("Gamma", alpha=3, beta=2): stats.gamma(3, scale=0.5),
        Prior("InverseGamma", alpha=3, beta=2): stats.invgamma(3, scale=2),
        Prior("Weibull", alpha=3, beta=2): stats.weibull_min(3, scale=2),
        Prior("Beta", alpha=2, beta=5): stats.beta(2, 5),
        Prior("Uniform", lower=2, upper=5): stats.uniform(2, 3),
        Prior("TruncatedNormal", mu=0, sigma=1, lower=1): stats.truncnorm(1, np.inf),
    }
    address, table = compiled_prior(list(priors))
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(address)

    def density(values):
        out = np.empty(1)
        function(table.ctypes.data, values.ctypes.data, out.ctypes.data)
        return out[0]

    centres = np.array([prior.bulk[0] for prior in priors])
    pairs = list(zip(priors.values(), centres, strict=True))
    assert all(0.1 < peer.cdf(x) < 0.9 for peer, x in pairs)
    assert density(centres) == pytest.approx(sum(peer.logpdf(x) for peer, x in pairs))
    for k in range(1, len(priors)):
        assert not np.isfinite(density(np.where(np.arange(len(priors)) == k, -1.0, centres)))


def test_a_bounded_prior_holds_in_the_calibrated_summary_too():
    model = bh.AdditiveQuantile("log10(rna) ~ week + (1 | id)")
    bounded = model.with_priors({"week": Prior("Uniform", lower=-0.15, upper=0)})
    free, row = (each.fit(loads(), **QUIET).summary().loc["week"] for each in (model, bounded))
    assert free["estimate"] < -0.16
    assert -0.15 <= row["lower"] < row["estimate"] < row["upper"] < -0.08


def test_a_quantile_under_the_limit_is_unsupported():
    cohort = loads(60)
    table = cohort.visits[["id", "week", "rna"]]
    coarse = bh.Cohort(
        table, subject="id", time="week", time_unit="week", viral_load="rna", limit=800
    )
    fit = bh.AdditiveQuantile("log10(rna) ~ week + (1 | id)", [0.15, 0.85]).fit(coarse, **QUIET)
    assert list(fit.summary()["supported"].groupby("quantile").all()) == [False, True]
    assert "under the assay's limit" in fit.notes[0]


def test_varying_smooths_find_each_groups_curve_and_a_useless_one_vanishes():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"subject": np.repeat(range(100), 10), "time": rng.uniform(0, 6, 1000)})
    table = table.assign(arm=table["subject"] % 2 == 1, noise=rng.random(1000))
    table["y"] = np.where(table["arm"], 2, np.sin(table["time"])) + rng.normal(0, 0.4, 1000)
    model = bh.AdditiveQuantile("y ~ s(time, by=arm) + s(noise)")
    fit = model.fit(bh.Cohort(table, time_unit="year"), **QUIET)
    curves = fit.curves("arm")
    truth = np.where(curves["group"] == "False", np.sin(curves["x"]), 2)
    se = (curves["upper"] - curves["lower"]) / 4
    assert np.abs((curves["estimate"] - truth) / se).max() < 3.5
    assert se.mean() < 0.06
    sizes = fit.smooths().groupby("term")["estimate"].std()
    assert sizes["s(time):arm[0]"] > 0.6
    assert max(sizes["s(time):arm[1]"], sizes["s(noise)"]) < 0.05


def test_units_and_workers_change_nothing():
    cohort, model = loads(), bh.AdditiveQuantile("log10(rna) ~ time + (1 + time | id)", [0.4, 0.6])
    one, two = (model.fit(cohort, workers=n, **QUIET).summary() for n in (1, 2))
    pd.testing.assert_frame_equal(one, two)
    table = cohort.visits[["id", "week", "rna"]].assign(day=lambda x: 7 * x["week"])
    limits = {"limit": 100, "upper_limit": 30000}
    days = bh.Cohort(table, subject="id", time="day", time_unit="day", viral_load="rna", **limits)
    other = model.fit(days, **QUIET).summary()
    for name in ("time", "sd_time"):
        weekly, daily = one.loc[0.4, name], other.loc[0.4, name]
        assert 7 * daily["estimate"] == pytest.approx(weekly["estimate"], abs=0.25 * weekly["se"])


def test_a_study_scores_each_quantile_against_its_own_truth():
    model = bh.AdditiveQuantile("log10_viral_load ~ time + (1 | subject)", [0.25, 0.5])
    design = bh.schedule(40, range(8), time_unit="week", limit=50)
    truth = {"Intercept": 4, "time": -0.1, "sigma": 0.2}
    study = bh.simulation_study(model, design, truth, replicates=6, workers=1, progress=False)
    row = study.table.xs("Intercept (τ=0.25)", level="parameter").iloc[0]
    assert row["truth"] == pytest.approx(4 + 0.4 * np.log(0.5))
    assert abs(row["bias"]) < 3 * row["mean_se"] / 6**0.5


@pytest.mark.parametrize(
    ("formula", "quantile", "message"),
    [
        ("rna ~ week", 25, "from 0.001 to 0.999"),
        ("rna ~ week", [0.5, 0.5], "each once"),
        ("rna ~ week", None, "A quantile"),
        ("rna ~ weeks", 0.5, "no column 'weeks'"),
        ("rna ~ week + time", 0.5, "collinear"),
        ("rna ~ week + (1 | age) + s(I(week > 3))", 0.5, "at least 4 values"),
        ("rna ~ age + (1 | week)", 0.5, "not the subject"),
        ("rna ~ C(id)", 0.5, "subject cannot be a term"),
        ("rna ~ s()", 0.5, "needs a covariate"),
        ("rna ~ s(age, k=5) + s(age)", 0.5, "same smooth twice"),
        ("rna ~ (0 | id)", 0.5, "no effect in it"),
        ("log(week) ~ age", 0.5, r"log\(week\) is not finite"),
    ],
)
def test_slips_are_refused(formula, quantile, message):
    with pytest.raises(bh.DataError, match=message):
        bh.AdditiveQuantile(formula, quantile).design(loads())


def test_no_row_is_dropped_in_silence():
    table = (
        loads()
        .visits[["id", "week", "age", "log10_viral_load"]]
        .rename(columns={"log10_viral_load": "y"})
    )
    model, keywords = (
        bh.AdditiveQuantile("y ~ age"),
        {"subject": "id", "time": "week", "time_unit": "week"},
    )
    design = model.design(
        bh.Cohort(table.assign(y=table["y"].mask(table["id"].astype(int) == 3)), **keywords)
    )
    assert design.notes == ("Visits with no y, not used: 8.", "Subjects left out, no y: 1.")
    with pytest.raises(bh.DataError, match=r"missing at 8 visits .*subjects 3\)"):
        model.design(
            bh.Cohort(table.assign(age=table["age"].mask(table["id"].astype(int) == 3)), **keywords)
        )


def test_the_macs_median_is_close_to_aqmms_and_the_comparison_passes(real_data):
    cohort = bh.Cohort(bh.datasets.macs_cd4(), subject="person", time_unit="year", cd4="cd4")
    terms = {"age": 0.025821, "packs": 0.429761, "drugs": 0.671969}
    terms |= {"partners": 0.056951, "cesd": -0.031674}
    model = bh.AdditiveQuantile(f"sqrt(cd4) ~ s(time) + {' + '.join(terms)} + (1 + time | subject)")
    fit = model.fit(cohort, **QUIET)
    summary = fit.summary()
    assert fit.converged
    assert ((summary["estimate"] - pd.Series(terms)).abs() / summary["se"]).max() < 1
    assert_allclose(summary["estimate"][["sd_Intercept", "sd_time"]], np.sqrt([20.28, 1.576]), 0.15)
    times = [-2, -1, 0, 0.5, 1, 2, 3, 4, 5]
    theirs = [29.688, 30.048, 28.251, 25.634, 23.688, 22.835, 20.742, 19.508, 18.004]
    ours = fit.smooths(times)["estimate"] + summary.loc["Intercept", "estimate"]
    assert np.abs(ours - theirs).max() < 1
    check = bh.compare(fit, model.reference(cohort, workers=1, **QUIET))
    assert check.passed, check.sentence


def test_the_simulated_cohort_has_the_papers_shape():
    cohort = bh.datasets.simulated_caprisa()
    visits = cohort.visits.groupby("subject").size()
    assert (cohort.simulated, len(visits)) == (True, 235)
    assert visits.sum() == pytest.approx(7019, rel=0.05)
    assert visits.between(2, 61).all()
    assert np.sqrt(cohort.visits["cd4"]).median() == pytest.approx(22.98, abs=1)


def test_a_quantile_that_is_under_the_limit_in_one_arm_is_unsupported():
    table = loads(60).visits[["id", "week", "rna"]]
    table["arm"] = np.array(["A", "B", "C"])[table["id"].astype(int) % 3]
    table["rna"] *= np.where(table["arm"] == "A", 0.03, 10)
    cohort = bh.Cohort(
        table, subject="id", time="week", time_unit="week", viral_load="rna", limit=100
    )
    assert cohort.visits["below"].mean() < 0.35
    fit = bh.AdditiveQuantile("log10(rna) ~ arm + (1 | id)").fit(cohort, **QUIET)
    assert not fit.supported
    assert "at most visits of one group" in fit.notes[0]


def test_a_level_of_one_subject_needs_subject_effects():
    table = loads().visits[["id", "week"]].assign(site=lambda x: np.where(x["id"] == "0", "B", "A"))
    table["y"] = np.random.default_rng(0).normal(size=len(table))
    cohort = bh.Cohort(table, subject="id", time="week", time_unit="week")
    fits = [bh.AdditiveQuantile(f"y ~ site{x}").fit(cohort, **QUIET) for x in ("", " + (1 | id)")]
    assert [fit.supported for fit in fits] == [False, True]


def test_two_clocks_and_a_name_with_two_scales_are_refused():
    table = pd.DataFrame({"subject": np.repeat(range(9), 3), "time": [0, 1, 2] * 9})
    table["cd4"] = np.linspace(15, 25, 27)
    roots = bh.Cohort(table, time_unit="year", sqrt_cd4="cd4")
    with pytest.raises(bh.DataError, match="Write sqrt_cd4"):
        bh.AdditiveQuantile("cd4 ~ time").design(roots)
    assert_allclose(bh.AdditiveQuantile("sqrt_cd4 ~ time").design(roots).rows.value, table["cd4"])
    both = bh.schedule(9, [0, 1], rebound=[0, 1], time_unit="week")
    with pytest.raises(bh.DataError, match="one clock"):
        bh.AdditiveQuantile("log10_viral_load ~ time").simulate(both)
