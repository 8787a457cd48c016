import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeshiv as bh
from bayeshiv.families import model_from_dict
from bayeshiv.sampling import blocked

DIAGONAL = bh.ViralDecay(covariance="diagonal")
COHORT = DIAGONAL.simulate(seed=1)
DAYS = [0, 2, 7, 10, 14, 21, 28, 56, 84]


def test_both_estimators_recover_covariates_and_correlations_under_two_sided_censoring(errors):
    model = bh.ViralDecay(rates="lognormal", covariates={"lambda1": "arm", "P1": "age"})
    covariates = {"arm": ["A", "B"], "age": [25, 40, 60]}
    plan = bh.schedule(
        200, DAYS, time_unit="day", limit=200, upper_limit=2e5, covariates=covariates
    )
    truth = model.truth(plan, {"lambda1~arm[B]": 0.4, "P1~age": -0.04, "corr_P1_P2": 0.7})
    cohort = model.simulate(plan, truth, seed=1)
    assert cohort.visits[["below", "above"]].mean().min() > 0.04
    fit = model.fit(cohort, seed=1, progress=False)
    reference = model.reference(cohort, seed=1, bootstrap=0, progress=False)
    for result in (fit, reference):
        assert errors(result, truth).max() < 3.5
        assert errors(result, {"lambda1~arm[B]": 0, "P1~age": 0, "corr_P1_P2": 0}).min() > 4
    rows = fit.observations()
    assert rows["residual"].mean() == pytest.approx(0, abs=0.08)
    assert rows["residual"].std() == pytest.approx(1, abs=0.06)
    beyond = rows["fitted"] + rows["residual"] * fit.draws()["sigma"].iloc[-1] - rows["value"]
    assert beyond[rows["side"] == "below"].max() < 0 < beyond[rows["side"] == "above"].min()
    effects = fit.effects().groupby("parameter")["standardised"]
    assert effects.std().to_numpy() == pytest.approx(1, abs=0.25)


def test_the_naive_method_is_the_usual_one_on_half_the_limit():
    table = COHORT.visits[["subject", "time"]].assign(
        y=COHORT.visits["log10_viral_load"].mask(COHORT.visits["below"], np.log10(50))
    )
    # Values that are exactly alike would be taken for a hidden limit.
    table["y"] += 1e-4 * np.random.default_rng(0).standard_normal(len(table))
    halved = bh.Cohort(table, time_unit="day", log10_viral_load="y", limit=10)
    naive = DIAGONAL.reference(COHORT, seed=1, method="naive", progress=False)
    plain = DIAGONAL.reference(halved, seed=1, bootstrap=0, progress=False)
    assert naive.log_likelihood == pytest.approx(plain.log_likelihood, abs=0.5)
    gaps = (naive.summary() - plain.summary())["estimate"] / plain.summary()["se"]
    assert gaps.abs().max() < 0.3
    assert "half the limit" in naive.sentence
    assert naive.table()["bootstrap_se"].isna().all()


def test_a_prior_is_in_the_cohorts_units_and_bounds_the_draws():
    model = DIAGONAL.with_priors({"lambda1": bh.Prior("Uniform", lower=0.38, upper=0.42)})
    fit = model.fit(COHORT, seed=1, progress=False)
    assert fit.draws()["lambda1"].between(0.38, 0.42).all()
    assert fit.priors.index[~fit.priors["default"]].tolist() == ["lambda1"]


@pytest.mark.parametrize("subjects", [1, 2])
def test_very_few_subjects_give_wide_intervals_that_cover(subjects, errors):
    plan = bh.schedule(subjects, DAYS, time_unit="day", limit=100)
    fit = DIAGONAL.fit(DIAGONAL.simulate(plan, seed=1), seed=1, progress=False)
    assert fit.converged
    assert errors(fit, DIAGONAL.truth(plan)).max() < 3.5
    assert "the priors shape its SDs" in " ".join(fit.notes)
    assert fit.derived(weeks=[])["estimate"].notna().all()


@pytest.mark.parametrize(("subjects", "visits"), [(45, [[day] for day in DAYS]), (20, [0, 2])])
def test_noise_that_cannot_be_told_from_subjects_gives_a_sound_result_or_a_warning(
    subjects, visits, errors, monkeypatch
):
    monkeypatch.setattr(blocked, "MOST_THINNING", 4)
    plan = bh.schedule(subjects, visits, time_unit="day", limit=100)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", bh.ConvergenceWarning)
        fit = DIAGONAL.fit(DIAGONAL.simulate(plan, seed=1), seed=1, progress=False)
        assert bool(caught) != fit.converged
        assert errors(fit, DIAGONAL.truth(plan)).max() < 3.5


@pytest.mark.parametrize(
    ("prior", "exact"),
    [
        (bh.Prior("HalfNormal", sigma=1e-4), stats.halfnorm(0, 1e-4)),
        (bh.Prior("Exponential", scale=1e-4), stats.expon(0, 1e-4)),
        (bh.Prior("Uniform", lower=1e-4, upper=2e-4), stats.uniform(1e-4, 1e-4)),
    ],
)
def test_an_sd_too_small_for_the_data_to_see_keeps_its_prior(prior, exact, monkeypatch):
    monkeypatch.setattr(blocked, "MOST_THINNING", 16)
    fit = DIAGONAL.with_priors({"sd_P2": prior}).fit(COHORT, seed=1, progress=False)
    shares = [0.05, 0.25, 0.5, 0.75, 0.95]
    assert exact.cdf(fit.draws()["sd_P2"].quantile(shares)) == pytest.approx(shares, abs=0.05)


@pytest.mark.parametrize(
    ("subjects", "visits"), [(1, DAYS), (45, [[day] for day in DAYS]), (20, [0, 2])]
)
def test_maximum_likelihood_on_thin_data_refuses_or_says_that_it_is_unreliable(subjects, visits):
    cohort = DIAGONAL.simulate(bh.schedule(subjects, visits, time_unit="day", limit=100), seed=1)
    try:
        reference = DIAGONAL.reference(cohort, seed=1, bootstrap=0, progress=False)
    except bh.DataError:
        return
    truth, summary = pd.Series(DIAGONAL.truth(cohort)), reference.columns
    wrong = ~((summary["estimate"] - truth).abs() < 4 * summary["se"])
    assert not (reference.converged and wrong.any()), summary


@pytest.mark.parametrize(
    ("plan", "covariates", "message"),
    [
        ({"limit": 1e9}, {}, "every value is censored"),
        ({"visits": [0]}, {}, "from one time"),
        ({"covariates": {"a": [1, 2, 3], "b": [3, 5, 7]}}, {"P1": "a + b"}, "collinear"),
        ({"covariates": {"a": ["x", "y"], "b": [0, 1]}}, {"P1": "a + b"}, "collinear"),
    ],
)
def test_data_that_cannot_inform_the_model_are_refused(plan, covariates, message):
    plan = bh.schedule(12, **{"visits": DAYS, "time_unit": "day"} | plan)
    with pytest.raises(bh.DataError, match=message):
        bh.ViralDecay(covariates=covariates).fit(DIAGONAL.simulate(plan, seed=1))


@pytest.mark.parametrize(
    "options",
    [
        {"covariance": "diag"},
        {"rates": None},
        {"baseline_days": -1},
        {"covariates": "arm"},
        {"covariates": {"l1": "arm"}},
        {"covariates": {"P1": ["arm"]}},
        {"covariates": {"P1": "absent"}},
        {"covariates": {"P1": "lambda1"}},
        {"covariates": {"P1": "time"}},
        {"priors": {"P1": 3}},
        {"priors": {"P3": bh.Prior("Normal", mu=0, sigma=1)}},
        {"priors": {"sigma": bh.Prior("Normal", mu=0, sigma=1)}},
        {"priors": {"P1": bh.Prior("LKJ", eta=1)}},
        {"priors": {"corr_decay": bh.Prior("Beta", alpha=1, beta=1)}},
    ],
    ids=str,
)
def test_a_bad_description_is_a_data_error(options):
    with pytest.raises(bh.DataError):
        bh.ViralDecay(**options).prior_table(COHORT)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        *(("fit", {"chains": value}) for value in (0, 2.5, "4", None, 1000)),
        *(("fit", {"draws": value}) for value in (3, "many", 10**9)),
        *(("fit", {"ess": value}) for value in (0, np.nan, np.inf, "400")),
        *(("fit", {"seed": value}) for value in (-1, 1.5, "1")),
        ("fit", {"sampler": "gibbs"}),
        ("reference", {"method": "ml"}),
        ("reference", {"resample": "rows"}),
        ("reference", {"bootstrap": 1}),
        ("reference", {"bootstrap": 10, "method": "naive"}),
        ("simulate", {"truth": {"sigma": -1}}),
        ("simulate", {"truth": {"lamda1": 1}}),
        ("simulate", {"truth": {"P1": np.nan}}),
    ],
    ids=str,
)
def test_a_bad_option_is_a_data_error(method, options):
    with pytest.raises(bh.DataError):
        getattr(DIAGONAL, method)(COHORT, **options)


def test_a_table_or_an_empty_schedule_cannot_be_fitted():
    with pytest.raises(bh.DataError, match="Cohort"):
        DIAGONAL.fit(COHORT.visits)
    with pytest.raises(bh.DataError, match="The cohort has no viral load"):
        DIAGONAL.fit(DIAGONAL.example_schedule())


def test_a_description_is_frozen_and_survives_json_and_pickle():
    links = {"beta1": ["lambda1", "age"]}
    model = bh.ViralRebound(links=links, cd4=None, priors={"P1": bh.Prior("Normal", mu=9, sigma=1)})
    links["beta1"].clear()
    assert model.links["beta1"] == ("lambda1", "age")
    assert model_from_dict(json.loads(json.dumps(model.to_dict()))) == model
    assert hash(pickle.loads(pickle.dumps(model))) == hash(model)
    with pytest.raises(bh.DataError, match="Did you mean 'covariance'"):
        model_from_dict({"type": "viral-decay", "covarience": "full"})
