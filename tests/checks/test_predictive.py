from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayeshiv as bh
from bayeshiv.checks import envelope, statistics
from bayeshiv.checks.residuals import Scores
from bayeshiv.design.subjects import own_values
from bayeshiv.families import replication
from bayeshiv.families.joint.replication import effects_given_fate
from bayeshiv.reference.turnbull import turnbull

DECAY = bh.ViralDecay(covariance="diagonal")
PLAN = DECAY.example_schedule()
TRUTH = DECAY.truth(PLAN)
# A hazard that follows CD4 so closely that the survivors are far from typical.
JOINT = bh.JointSurvival(marker="cd4", cuts=[])
DEADLY = {"hazard~cd4": -0.35, "log_hazard_1": -1.5}


@pytest.fixture(scope="module")
def fit(at_truth):
    return at_truth(DECAY, DECAY.simulate(PLAN, seed=1), TRUTH)


@pytest.fixture(scope="module")
def deadly_fits(at_truth):
    plan, fits = bh.schedule(600, [0, 1, 2, 3, 4, 5], time_unit="year"), []
    for seed in range(1, 5):
        truth = JOINT.truth(plan, DEADLY)
        cohort = JOINT.simulate(plan, truth, seed=seed)
        # The simulation centred CD4 on all the planned counts, and the fit on those that were seen.
        moved = JOINT.design(cohort).trend.centre - truth["cd4_Intercept"] - 2.5 * truth["cd4_time"]
        truth["log_hazard_1"] += truth["hazard~cd4"] * moved
        fits.append(at_truth(JOINT, cohort, truth))
    return fits


@pytest.fixture(scope="module")
def deadly(deadly_fits):
    return deadly_fits[0]


@pytest.mark.parametrize("check", [bh.predictive_check, bh.residual_check])
def test_false_alarms_are_rare(at_truth, check):
    fits = (at_truth(DECAY, DECAY.simulate(PLAN, seed=seed), TRUTH) for seed in range(40))
    # At a rate of 2.5%, 5 or more of 40 has a chance of 0.3%.
    assert sum(not check(fit, seed=1).passed for fit in fits) < 5


@pytest.mark.parametrize("bins", [1, 200])
def test_the_false_alarm_rate_does_not_grow_with_the_bins(bins):
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        observed, *simulated = rng.gamma(2, size=(200, bins))
        words = dict.fromkeys(["outcome", "statistic", "label", "along"], "")
        where = {"at": np.arange(bins), "rows": np.ones(bins)}
        series = envelope.Series(**words, **where, observed=observed, simulated=np.array(simulated))
        alarms += envelope.judged([series])["flagged"].any()
    assert alarms <= stats.binom(200, envelope.LEVEL).ppf(0.999)


def test_the_table_has_the_datas_own_medians_and_shares_under_the_limit(fit):
    table = bh.predictive_check(fit).table.droplevel(["outcome", "group", "along"])
    by_time = fit.cohort.visits.groupby("time")
    shares, medians = table.loc["share under the limit"], table.loc["median"]
    assert shares["at"].tolist() == list(by_time.groups)
    assert shares["observed"].tolist() == pytest.approx(by_time["below"].mean().tolist())
    middle = by_time["log10_viral_load"].quantile(0.5, interpolation="higher")
    assert medians["observed"].tolist() == pytest.approx((10**middle).tolist())
    many = bh.schedule(3000, shares["at"], time_unit="day", limit=100)
    expected = DECAY.simulate(many, seed=2).visits.groupby("time")["below"].mean()
    assert shares["expected"].tolist() == pytest.approx(expected.tolist(), abs=0.04)


def test_a_covariate_that_the_model_lacks_shows_by_group(at_truth):
    with_arm = replace(DECAY, covariates={"P1": "arm"})
    cohort = with_arm.simulate(PLAN, {"P1~arm[B]": 3, "P1": 10.2}, seed=1)
    fit = at_truth(DECAY, cohort, TRUTH | {"sd_P1": 1.92})
    fit = replace(fit, cohort=cohort.keep_columns([]))
    assert bh.predictive_check(fit).passed
    result = bh.predictive_check(fit, by="arm", cohort=cohort)
    assert not result.passed
    assert list(result.table.index.unique("group")) == ["arm A", "arm B"]
    with pytest.raises(bh.DataError, match="cohort="):
        bh.predictive_check(fit, by="arm")


def test_groups_are_thirds_of_a_number_and_never_people_or_dates(fit):
    count = len(fit.cohort.subjects)
    table = fit.cohort.subjects[["subject"]].assign(
        age=[np.nan, *range(20, 19 + count)],
        name=[f"person {k}" for k in range(count)],
        born=pd.Timestamp("1980-01-01"),
        fee=["$5$", "$^$"] * (count // 2),
    )
    other = bh.Cohort(subjects=table)
    groups = bh.predictive_check(fit, by="age", cohort=other).table.index.unique("group")
    assert list(groups) == ["age 20 to 36", "age 37 to 52", "age 53 to 68", "age missing"]
    assert bh.predictive_check(fit, by="fee", cohort=other).plot()._repr_png_()
    for by in ("subject", "name", "born"):
        with pytest.raises(bh.DataError, match="cannot be split"):
            bh.predictive_check(fit, by=by, cohort=other)
    with pytest.raises(bh.DataError, match="lacks some"):
        bh.predictive_check(fit, by="age", cohort=bh.Cohort(subjects=table[1:]))


def test_the_wrong_kind_of_argument_is_refused(fit):
    for call in (
        lambda: bh.predictive_check(DECAY),
        lambda: bh.residual_check(DECAY),
        lambda: bh.predictive_check(fit, by=["arm"]),
        lambda: bh.prior_predictive(DECAY),
        lambda: bh.prior_predictive(PLAN, DECAY),
    ):
        with pytest.raises(bh.DataError):
            call()


def test_informed_priors_pass(fit):
    priors = {
        "P1": bh.Prior("Normal", mu=11.5, sigma=1),
        "lambda1": bh.Prior("LogNormal", mu=-1, sigma=0.3),
        "lambda2": bh.Prior("Normal", mu=0.03, sigma=0.02),
        "sd_lambda2": bh.Prior("HalfNormal", sigma=1e-5),
    }
    result = bh.prior_predictive(DECAY.with_priors(priors), fit.cohort, seed=1)
    assert result.passed
    assert result.table["impossible"].max() < 0.02


def test_replicates_allow_for_dropout_by_death(deadly, deadly_fits):
    assert deadly.design.follow_up.died.mean() > 0.5
    # At a rate of 2.5%, 2 or more false alarms of 4 have a chance of 0.4%.
    for check in (bh.predictive_check, bh.residual_check):
        assert sum(not check(fit).passed for fit in deadly_fits) < 2
    # With no effect on the hazard the survivors would be typical, and they are not.
    idata = deadly.idata.copy(deep=True)
    idata["posterior"]["hazard~cd4"].values[:] = 0
    table = bh.predictive_check(replace(deadly, idata=idata)).table
    assert table.loc["CD4", "flagged"].any()
    assert not bh.residual_check(replace(deadly, idata=idata)).passed


def test_effects_given_fate_match_those_of_the_real_survivors_and_dead(deadly):
    design, died = deadly.design, deadly.design.follow_up.died
    population = {name: np.repeat(x[0, 0], 20) for name, x in deadly.population().items()}
    drawn = effects_given_fate(design, population, np.random.default_rng(0))
    true = deadly.cohort.subjects["true_cd4_Intercept"].to_numpy()
    for who in (died, ~died):
        error = true[who].std() / np.sqrt(who.sum())
        assert abs(drawn["subject_cd4_Intercept"][:, who].mean() - true[who].mean()) < 3 * error
        assert abs(true.mean() - true[who].mean()) > 5 * error


def test_new_effects_are_those_of_the_simulator():
    model = bh.ViralRebound(links={"beta1": ["lambda1"]}, rates="lognormal")
    cohort = model.simulate(seed=1)
    design = model.design(cohort)
    truth = model.truth(cohort, {"beta1~lambda1": 2, "corr_P1_P2": 0.5})
    population = {name: np.array([x]) for name, x in truth.items()}
    found = replication.new_effects(design, population, np.random.default_rng(0))
    normals = np.random.default_rng(0).standard_normal((len(found), len(design.subjects)))
    for name, x in own_values(design.stages, population, design.covariates, normals).items():
        assert found[name] == pytest.approx(x)


@given(st.floats(-8, 8), st.floats(0.01, 5) | st.just(np.inf), st.booleans())
def test_censored_scores_have_a_truncated_normals_moments(low, width, flipped):
    low, high = (-low - width, -low) if flipped else (low, low + width)
    scores, exact = Scores.between(np.array([low]), np.array([high])), stats.truncnorm(low, high)
    assert scores.mean[0] == pytest.approx(exact.mean(), abs=1e-6)
    assert scores.information[0] == pytest.approx(1 - exact.var(), abs=1e-5)


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1, max_size=30))
def test_kaplan_meier_is_turnbulls_estimate_with_exact_times(pairs):
    deaths, ends = np.array(pairs, float).T
    seen, times = np.minimum(deaths, ends), np.arange(7.0)
    expected = turnbull(seen, np.where(deaths <= ends, deaths, np.inf))(times)
    found = statistics.kaplan_meier(deaths[None], ends[None], times)[0]
    assert found == pytest.approx(expected, abs=1e-4)


@given(st.lists(st.integers(0, 30) | st.just(30), min_size=1, max_size=200), st.integers(1, 20))
def test_bins_are_ordered_keep_ties_together_and_split_what_varies(values, size):
    x = np.sort(values)
    numbers = envelope.bins(x, size, 8)
    assert (np.diff(numbers) >= 0).all()
    assert not np.diff(numbers)[np.diff(x) == 0].any()
    assert min(len(set(values)), 2) <= len(set(numbers)) <= 8
