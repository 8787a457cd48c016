import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayeshiv.clinical import triage
from bayeshiv.clinical.triage import TEST_ALL, Cutoffs, Visits
from bayeshiv.clinical.triage_measures import by_decision, measures, share


def visits(patients, each, seed, effect=1.0):
    rng, size = np.random.default_rng(seed), patients * each
    patient, time = rng.integers(patients, size=size), rng.integers(1, 9, size) / 4
    loading, mean = effect * np.array([1 + 0.2 * time, 0.5 * time]), rng.normal(1, 1.5, size)
    own = (loading * rng.standard_normal((2, patients))[:, patient]).sum(axis=0)
    noise, result = np.full(size, 0.5), mean + own + rng.normal(0, 0.5**0.5, size)
    return Visits(patient, time, mean, loading, noise, 0 * noise, result, np.ones(size, bool), 0)


def test_the_papers_counts_give_its_percentages():
    # Missed, found, spared rightly and tested needlessly.
    counts = [226, 2263 - 226, 4490 - 226, 3749 - (2263 - 226)]
    low, test = np.repeat([[1, 1, 0, 0], [0, 1, 0, 1]], counts, axis=1).astype(bool)
    table = measures(np.arange(8239), low, test, np.ones(8239))
    assert table.loc["miss_rate", ["count", "of"]].tolist() == [226, 2263]
    assert (100 * table["estimate"][["miss_rate", "sensitivity", "saved"]]).round(1).tolist() == [
        *(10.0, 90.0, 54.5)
    ]
    assert table["estimate"].iloc[3:].tolist() == pytest.approx(
        [4264 / 5976, 2037 / 3749, 4264 / 4490]
    )


def test_intervals_are_wilsons_for_single_visits_and_widen_for_copies():
    from statsmodels.stats.proportion import proportion_confint

    part = np.arange(200) < 30
    single = share(np.arange(200), part, np.ones(200))
    assert single[1:] == pytest.approx(proportion_confint(30, 200, method="wilson"), abs=3e-4)
    assert share(np.tile(np.arange(200), 5), np.tile(part, 5), np.ones(1000)) == pytest.approx(
        single
    )
    assert share(np.arange(40) // 4, np.zeros(40), np.ones(40))[2] > 0.25


@given(st.integers(0, 10**6), st.sampled_from([True, False]))
def test_a_forecast_is_the_normal_given_the_earlier_results_that_were_seen(seed, known):
    own = visits(3, 4, seed)
    found = triage.replay(own, Cutoffs(0.5, 0.2), known)
    covariance = own.loading.T @ own.loading + np.diag(own.noise)
    for k in range(12):
        seen = (own.patient == own.patient[k]) & (own.time < own.time[k]) & (found.test | known)
        gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen, k])
        assert found.mean[k] == pytest.approx(own.mean[k] + gain @ (own.result - own.mean)[seen])
        assert found.sd[k] ** 2 == pytest.approx(covariance[k, k] - gain @ covariance[seen, k])
        bound = found.mean[k] - (0.2 if seen.any() else 0.5) * found.sd[k]
        last = seen & (own.time == own.time[seen].max(initial=0))
        assert found.test[k] == (bound <= 0 or found.far[last].any())


@given(st.integers(0, 10**6), st.sampled_from([0.05, 0.1, 0.3]))
def test_tuned_cutoffs_hold_however_results_come_back_and_the_first_is_the_lowest(seed, target):
    own = visits(60, 4, seed)
    weights = triage.low_weights(own)
    cutoffs = triage.tuned(own, weights, triage.allowance(own, weights, target, False), True)
    for known in (None, False, True):
        assert 1 - triage.replay(own, cutoffs, known).test[own.low].mean() <= target + 1e-9
    lower = triage.replay(own, Cutoffs(cutoffs.first - 1e-9, 0), None)
    assert 1 - lower.test[own.low].mean() > target


def test_the_certified_rule_holds_in_new_patients_where_the_papers_does_not():
    new, rates = visits(4000, 5, 0), []
    for seed in range(1, 151):
        own = visits(40, 5, seed)
        weights = triage.low_weights(own)
        rules = [
            triage.tuned(own, weights, triage.allowance(own, weights, 0.1, x), False)
            for x in (1, 0)
        ]
        rates.append([1 - triage.replay(new, x, None).test[new.low].mean() for x in rules])
    certified, paper = np.mean(rates, axis=0)
    assert 0.05 < certified < 0.1 < paper


def test_single_visits_need_nine_low_counts_for_ten_percent():
    for count, enough in ((8, False), (9, True)):
        own = visits(count, 1, 0)
        own = Visits(**vars(own) | {"patient": np.arange(count), "result": -np.ones(count)})
        assert (triage.shortfall(own, triage.low_weights(own), 0.1) <= 1) == enough


def test_results_that_a_clinic_chose_are_weighted_back_or_refused():
    own = visits(8000, 1, 1, effect=0)
    tested = triage.replay(own, TEST_ALL, None).score <= 0.5
    audited = np.random.default_rng(0).random(8000) < 0.3

    def having(rows):
        arrays = {k: v for k, v in vars(own).items() if k in Visits.__dataclass_fields__}
        return Visits(**arrays | {"result": np.where(rows, own.result, np.nan)})

    assert triage.low_weights(having(tested)) is None
    missed = triage.low_weights(having(tested | audited))[~tested].sum()
    assert missed == pytest.approx(own.low[~tested].sum(), rel=0.25)
    table = measures(own.patient, own.low, tested, by_decision(tested, tested | audited))
    assert table["lower"]["miss_rate"] < 1 - tested[own.low].mean() < table["upper"]["miss_rate"]
    assert np.isnan(
        measures(own.patient, own.low, tested, by_decision(tested, tested))["estimate"]["miss_rate"]
    )


def test_sparse_audits_give_intervals_that_cover():
    own, rng, covered = visits(500, 1, 2, effect=0), np.random.default_rng(0), []
    tested = triage.replay(own, TEST_ALL, None).score <= 0.5
    for _ in range(100):
        weight = by_decision(tested, tested | (rng.random(500) < 0.05))
        found = measures(own.patient, own.low, tested, weight).loc["miss_rate"]
        covered.append(found["lower"] <= 1 - tested[own.low].mean() <= found["upper"])
    assert np.mean(covered) >= 0.92


def test_a_few_repeat_visits_do_not_make_the_updated_cutoff_lenient():
    own = visits(1500, 1, 3)
    own = Visits(**vars(own) | {"patient": np.append(np.arange(1490), np.arange(10))})
    weights = triage.low_weights(own)
    cutoffs = triage.tuned(own, weights, triage.allowance(own, weights, 0.1, True), True)
    assert cutoffs.first <= cutoffs.updated < cutoffs.first + 0.5
