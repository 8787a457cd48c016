import pickle

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import bayeshiv as bh
from bayeshiv.families.quantile import grid


def test_the_summary_is_calibrated_and_idata_is_raw(normal):
    summary, raw = normal.fit.summary(), normal.fit.posterior_summary()
    assert normal.fit.converged
    for tau in (0.1, 0.25, 0.5, 0.75, 0.9):
        row = summary.loc[tau, "arm[B]"]
        assert abs(row["estimate"] - (2 + norm.ppf(tau))) < 3 * row["se"]
        # Two groups of 75 subjects, whose means have a variance of about 9.5.
        assert row["se"] == pytest.approx(np.sqrt(2 * 9.5 / 75), rel=0.25)
    intercepts = summary.xs("Intercept", level=1)["estimate"]
    assert intercepts[0.9] - intercepts[0.1] == pytest.approx(4 * norm.ppf(0.9), abs=0.3)
    # Arm B's wider spread is what the raw posterior's subject effects soak up.
    ours, pulled = (x.xs("arm[B]", level=1)["estimate"] for x in (summary, raw))
    error = np.hypot(2, 3) * np.sqrt(2 * 0.08 / 900) / norm.pdf(norm.ppf(0.9))
    assert ours[0.9] - ours[0.1] == pytest.approx(2 * norm.ppf(0.9), abs=3 * error)
    assert pulled[0.9] - pulled[0.1] < ours[0.9] - ours[0.1]
    theirs = az.summary(normal.fit.idata, var_names=["sigma"], round_to="none")
    assert_allclose(theirs["mean"], raw.xs("sigma", level=1)["estimate"])


def test_an_unsupported_quantile_says_why_and_what_is_supported(normal):
    supported = normal.fit.summary()["supported"].groupby("quantile").all()
    assert list(supported.index[~supported]) == [0.02]
    assert "12.0 visits a subject are too few" in repr(normal.fit)
    assert "from 0.042 to 0.958" in normal.fit.notes[0]


def test_subject_quantiles_cover_the_truth_and_never_cross(normal):
    predicted = normal.fit.predict()
    for tau in (0.1, 0.5, 0.9):
        truth, rows = normal.table.eval(f"own + spread * {norm.ppf(tau)}"), predicted.loc[tau]
        assert 0.91 < truth.between(rows["lower"], rows["upper"]).mean() < 0.99
        assert_allclose(rows["original_estimate"], rows["estimate"] ** 2)
    far = normal.fit.predict(normal.cohort(normal.table.assign(time=normal.table["time"] * 10)))
    for table in (predicted, far):
        assert (np.diff(table["estimate"].to_numpy().reshape(6, -1), axis=0) >= 0).all()
    assert not predicted["extrapolated"].any()
    inside = (normal.table["time"] * 10).between(*normal.table["time"].agg(["min", "max"]))
    assert (far.loc[0.5, "extrapolated"] == ~inside).all()


def test_new_subjects_are_predicted_from_their_own_visits_or_none(normal):
    # They share their identifiers with fitted subjects.
    table = normal.visits(400, seed=5)
    table.loc[table["subject"] >= 200, "cd4"] = np.nan
    rows = normal.fit.predict(normal.cohort(table), new_subjects=True).loc[0.5]
    assert list(rows["basis"]) == ["own visits"] * 2400 + ["population"] * 2400
    se = (rows["upper"] - rows["estimate"]) / 1.96
    assert se[:2400].mean() == pytest.approx(np.sqrt(6.5 / 12), rel=0.2)
    assert se[2400:].mean() == pytest.approx(3, rel=0.15)
    assert ((rows["estimate"] - table["own"]) / se).std() == pytest.approx(1, abs=0.2)
    assert (normal.fit.predict(normal.cohort(table)).loc[0.5, "basis"][:2400] == "own visits").all()


def test_predictions_keep_the_rows_and_the_fitted_bases(normal):
    some = normal.table.sample(40, random_state=0)
    expected = normal.fit.predict().loc[0.25].loc[some.index]
    pd.testing.assert_frame_equal(normal.fit.predict(normal.cohort(some)).loc[0.25], expected)
    gap = normal.cohort(
        some.assign(arm=some["arm"].mask(some["subject"] == some["subject"].iloc[0]))
    )
    first = normal.fit.predict(gap).loc[0.5].iloc[0]
    assert np.isnan(first["estimate"])
    assert first["basis"] == "a covariate is missing"
    with pytest.raises(bh.DataError, match="never saw"):
        normal.fit.predict(normal.cohort(some.assign(arm="C")))
    with pytest.raises(bh.DataError, match="The fit is in years"):
        normal.fit.predict(bh.Cohort(some, time_unit="month"))


def test_population_percentiles_add_the_spread_between_subjects(normal):
    some = normal.table.head(240)
    table = normal.fit.population_percentiles(normal.cohort(some), [5, 50, 80])
    for percent in (5, 50, 80):
        truth = some["typical"] + np.hypot(3, some["spread"]) * norm.ppf(percent / 100)
        rows = table.loc[percent]
        assert truth.between(rows["lower"], rows["upper"]).mean() > 0.85
        assert (rows["upper"] - rows["lower"]).mean() < 2.5
        assert rows["beyond_grid"].all() == (percent == 5)


def test_chances_are_calibrated(normal):
    chance, table = normal.fit.chance_below(), normal.table
    truth = norm.cdf(200**0.5, table["own"], table["spread"])
    assert chance["estimate"].mean() == pytest.approx((table["cd4"] < 200).mean(), abs=0.012)
    assert ((chance["lower"] <= truth) & (truth <= chance["upper"])).mean() > 0.92
    assert np.corrcoef(chance["estimate"], truth)[0, 1] > 0.9
    derived = normal.fit.derived(by="arm")
    for arm, shift, sd in (("A", 0, np.hypot(3, 2)), ("B", 2, np.hypot(3, 3))):
        typical = 19 + 2 * np.sin(1.5 * table["time"]) + shift
        row = derived.loc[arm, "chance_below_200"]
        assert row["lower"] < norm.cdf(200**0.5, typical, sd).mean() < row["upper"]
    pd.testing.assert_series_equal(
        derived.loc["B - A", "estimate"],
        derived.loc["B", "estimate"] - derived.loc["A", "estimate"],
    )
    with pytest.raises(bh.DataError, match="need three supported quantiles"):
        normal.fit.at(0.5).chance_below()


def test_the_grid_gives_a_normal_distribution_back_exactly():
    levels = np.array([0.1, 0.5, 0.75])
    for threshold in (-3, 0.2, 2, 6):
        chance = grid.chance_below(levels, norm.ppf(levels, 1, 2)[:, None], threshold)
        assert chance == pytest.approx(norm.cdf(threshold, 1, 2))


def test_smooths_and_their_trend_match_the_true_curve(normal):
    time, band = normal.table["time"], normal.fit.smooths().query("quantile == 0.5")
    truth = 2 * np.sin(1.5 * band["x"]) - 2 * np.sin(1.5 * time).mean()
    assert truth.between(band["lower"], band["upper"]).mean() > 0.85
    assert (band["upper"] - band["lower"]).mean() < 1
    trend = normal.fit.coefficient_table()[0.5].loc["s(time) trend"]
    assert abs(trend["estimate"] - np.polyfit(time, 2 * np.sin(1.5 * time), 1)[0]) < 3 * trend["se"]
    variance = normal.fit.variance_table()[0.5].loc["Intercept"]
    assert variance["lower"] < 9 < variance["upper"]


def test_the_shares_pass_with_the_smooth_and_fail_without(normal):
    assert normal.fit.check_shares().passed
    wrong = bh.AdditiveQuantile("sqrt(cd4) ~ arm + (1 | subject)")
    check = wrong.fit(normal.cohort(normal.table), seed=1, progress=False).check_shares()
    assert not check.passed
    assert "late rows under the 0.5 curve" in check.sentence


def test_a_saved_fit_is_whole_and_holds_only_what_it_used(normal, tmp_path):
    new = normal.cohort(normal.visits(5, seed=9, first=1000))
    for fit in (normal.fit, normal.fit.at(0.25)):
        fit.save(tmp_path / "fit.nc")
        for copy in (bh.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
            assert copy.model == fit.model
            pd.testing.assert_frame_equal(copy.summary(), fit.summary())
            pd.testing.assert_frame_equal(copy.predict(new), fit.predict(new))
            assert "own" not in copy.cohort.visits


def test_the_report_compares_each_quantile_and_names_no_subject(normal, tmp_path):
    cohort = normal.cohort(
        normal.table.assign(subject="patient-" + normal.table["subject"].astype(str))
    )
    model = bh.AdditiveQuantile(normal.fit.model.formula, [0.25, 0.75])
    fit = model.fit(cohort, seed=1, progress=False)
    reference = model.reference(cohort, seed=1, bootstrap=60, workers=1, progress=False)
    check = bh.compare(fit, reference)
    assert check.passed, check.sentence
    assert_allclose(check.table["estimate"], fit.posterior_summary()["estimate"])
    wrong = model.with_priors({"arm[B]": bh.Prior("Normal", mu=-1, sigma=0.2)})
    assert (
        "arm[B] (τ=0.25)"
        in bh.compare(wrong.fit(cohort, seed=1, progress=False), reference).sentence
    )
    bh.report(fit, tmp_path / "report.html", reference=reference)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Predictive check by arm: passed" in page
    assert "Smooths" in page
    assert "patient-" not in page
    assert len(normal.fit.plot("arm").axes) == 2


def test_a_volatile_patient_keeps_her_own_spread_when_she_is_new(normal):
    rng = np.random.default_rng(0)
    who = np.repeat(np.arange(50), 30)
    spread, level = 1.5 * rng.lognormal(0, 0.5, 50), rng.normal(18, 2, 50)
    spread[0], level[0] = 4.5, 18
    table = pd.DataFrame({"subject": who, "time": rng.uniform(0, 4, len(who))})
    table["CD4n"] = rng.normal(level[who], spread[who]).clip(1) ** 2
    model = bh.AdditiveQuantile("sqrt(CD4n) ~ time + (1 | subject)", [0.1, 0.5, 0.9])
    fit = model.fit(bh.Cohort(table, time_unit="year", cd4="CD4n"), seed=1, progress=False)
    hers = normal.cohort(table[:30].rename(columns={"CD4n": "cd4"}))
    fitted, new = (fit.chance_below(200, hers, new_subjects=x) for x in (False, True))
    assert (fitted["basis"].iloc[0], new["basis"].iloc[0]) == ("fitted", "own visits")
    assert fitted["estimate"].mean() > 0.1
    assert_allclose(new["estimate"], fitted["estimate"], atol=0.03)


def test_what_lies_past_the_data_or_the_grid_is_marked(normal):
    derived = normal.fit.derived()
    assert list(derived.filter(like="percentile", axis=0)["beyond_grid"]) == [1, 0, 0, 0, 1]
    assert (derived["lower"] > 0).all()
    assert list(normal.fit.at(0.5).smooths([2, 100])["extrapolated"]) == [False, True]
    with pytest.raises(bh.DataError, match=r"quantile=0\.5 and the reference quantile=0\.9"):
        bh.compare(normal.fit.at(0.5), normal.fit.at(0.9))
