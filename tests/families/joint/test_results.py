"""What a fit reports, on simulated cohorts whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayeshiv as bh
from bayeshiv.families.joint import macs
from bayeshiv.families.joint.calibration import sandwich

QUIET = {"seed": 1, "progress": False}
SIMULATOR = bh.JointSurvival(quantile=None, hazard=macs.HAZARD)
ERROR = stats.gamma(4, loc=-stats.gamma(4).median() / 5, scale=1 / 5)


@pytest.fixture(scope="module")
def fit():
    """Skewed errors, with over a third of the values under the limit."""
    plan = macs.plan(200, rng := np.random.default_rng(0))
    tables, settings = plan.to_parts()
    tables["visits"]["limit"] = 1e-9
    exact = SIMULATOR.simulate(plan.from_parts(tables, settings), macs.TRUTH | {"sigma": 0}, seed=1)
    visits = exact.visits[["subject", "time", "cd4"]].assign(
        y=exact.visits["log10_viral_load"] + ERROR.rvs(len(exact.visits), random_state=rng)
    )
    roles = {role: role for role in ("cd4", "event", "event_time", "last_seen")}
    cohort = bh.Cohort(
        visits.assign(y=visits["y"].clip(0)), exact.subjects, time_unit="year",
        log10_viral_load="y", limit=100, simulated=True, **roles,
    )  # fmt: skip
    return bh.JointSurvival(quantile=[0.05, 0.9], hazard=macs.HAZARD).fit(cohort, **QUIET)


def patient(loads, times=(0, 0.1, 0.5, 1, 2, 3), unit="year", **outcome):
    table = pd.DataFrame({"subject": "new", "time": times, "rna": pd.Series(loads), "age": 40})
    table = table.assign(race="white", cd4=400 + 0 * table["rna"], **outcome)
    roles = {name: name for name in outcome}
    return bh.Cohort(table, time_unit=unit, viral_load="rna", cd4="cd4", limit=40, **roles)


def test_calibrated_estimates_hold_the_truth(fit):
    truth, summary = pd.Series(SIMULATOR.truth(fit.cohort, macs.TRUTH)), fit.summary()
    names = [n for n in summary.loc[0.9].index if "~" in n or n.startswith(("P", "lambda", "sd_l"))]
    for quantile in (0.05, 0.9):
        aims = truth[names] + np.isin(names, ["P1", "P2"]) * np.log(10) * ERROR.ppf(quantile)
        table = summary.loc[quantile].loc[names]
        assert ((table["estimate"] - aims).abs() / table["se"]).max() < 3
    # The subjects cancel from the gap between two quantiles, so it is a sharper test.
    gap = summary.loc[(0.9, "P1"), "estimate"] - summary.loc[(0.05, "P1"), "estimate"]
    assert gap == pytest.approx(np.log(10) * (ERROR.ppf(0.9) - ERROR.ppf(0.05)), rel=0.1)


def test_a_quantile_under_the_limit_is_unsupported(fit):
    assert fit.summary()["supported"].groupby("quantile").all().tolist() == [False, True]
    assert "under the assay's limit" in fit.notes[0]
    assert fit.at(0.9).supported


def test_hazard_ratios_are_per_sd_for_effects(fit):
    ratios, summary = fit.hazard_ratios(), fit.at(0.9).summary()["estimate"]
    per_sd = np.exp(summary["hazard~lambda2"] * summary["sd_lambda2"])
    assert ratios.loc["lambda2", "estimate"] == pytest.approx(per_sd, rel=0.1)
    assert ratios.loc["age", "estimate"] == pytest.approx(np.exp(summary["hazard~age"]), rel=0.005)


def test_survival_starts_at_one_and_ignores_what_came_later(fit):
    early, options = [90000, 6000, 400, 300], {"landmark": 1, "horizons": [0, 1, 3, 9]}
    table = fit.survival(patient([*early, 100, 50]), **options)
    assert table.loc[0, ["estimate", "lower", "upper"]].tolist() == [1, 1, 1]
    assert (table["estimate"].diff().dropna() < 0).all()
    assert table["extrapolated"].tolist() == [False, False, False, True]
    for other in (
        patient(early, (0, 0.1, 0.5, 1)),
        patient([*early, 9e3, 9e4], event=1, event_time=4),
    ):
        pd.testing.assert_frame_equal(fit.survival(other, **options), table)
    monthly = patient(early, (0, 1.2, 6, 12), "month")
    monthly = fit.survival(monthly, landmark=12, horizons=[0, 12, 36, 108])
    assert monthly["estimate"].tolist() == pytest.approx(table["estimate"].tolist(), abs=0.02)
    assert monthly["time"].tolist() == pytest.approx([12, 24, 48, 120])
    dead = fit.survival(patient(early[:2], (0, 0.1), event=1, event_time=1), **options)
    assert dead["estimate"].isna().all()


def test_a_rising_load_lowers_survival(fit):
    falling, rising = ([90000, 6000, 900, *late] for late in ([500, 150, 50], [1500, 3000, 6000]))
    good, bad = (fit.survival(patient(x), horizons=[2])["estimate"][0] for x in (falling, rising))
    assert bad < good - 0.05


def test_forecasts_from_a_landmark_match_who_survived(fit):
    subjects = fit.cohort.subjects.query("last_seen >= 1").set_index("subject")
    table = fit.survival(landmark=1, horizons=[4]).set_index("subject").loc[subjects.index]
    assert table["estimate"].mean() == pytest.approx(1 - subjects["event"].mean(), abs=0.04)
    curves = fit.survival_curves()
    assert np.abs(curves["estimate"] - curves["observed"]).max() < 0.04


def test_paths_hold_their_share_of_the_values(fit):
    paths, visits = fit.predict(), fit.cohort.visits
    assert paths.loc[0.9].index.equals(visits.index)
    assert (paths.loc[0.05, "estimate"] < paths.loc[0.9, "estimate"]).all()
    early = visits["time"] <= 0.04
    shares = [
        (visits["log10_viral_load"] < paths.loc[q, "estimate"])[early].mean() for q in (0.05, 0.9)
    ]
    assert shares[0] < 0.07
    assert 0.88 < shares[1] < 0.98
    one, other = (patient([90000, 6000, *late]) for late in ([400] * 4, [9e3] * 4))
    pd.testing.assert_frame_equal(fit.predict(one, landmark=0.1), fit.predict(other, landmark=0.1))


def test_a_saved_fit_predicts_alike_and_the_report_names_nobody(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded, new = bh.load(tmp_path / "fit.nc"), patient([90000, 6000, 400, None, None, None])
    for call in ("predict", "survival"):
        pd.testing.assert_frame_equal(getattr(loaded, call)(new), getattr(fit, call)(new))
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    bh.report(loaded, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(words in page for words in ("Hazard ratios", "Survival by race", "unsupported"))
    assert "sim-0" not in page


def test_the_jackknife_of_a_normal_mean_is_its_sandwich():
    rng = np.random.default_rng(0)
    values = rng.normal(0, 3, 200)
    # The model takes the SD to be 1, so its posterior variance is a ninth of the true one.
    draws = rng.normal(values.mean(), 200**-0.5, (8000, 1))
    densities = -((values - draws) ** 2) / 2 + rng.normal(0, 3, (8000, 200))
    variance = sandwich(densities, draws, np.zeros((200, 1)), 4)
    assert variance == pytest.approx(values.var() / 200, rel=0.12)


@pytest.mark.slow
def test_the_blocked_sampler_agrees_with_nuts():
    model = bh.JointSurvival(
        marker="cd4", hazard="cd4 + arm", cd4_model="time + arm + (1 | subject)", cuts=[2]
    )
    plan = bh.schedule(60, [0, 1, 2, 3, 5], time_unit="year", covariates={"arm": ["A", "B"]})
    truth = {"hazard~cd4": -0.3, "cd4_arm[B]": 2, "log_hazard_1": -2, "log_hazard_2": -1.5}
    cohort = model.simulate(plan, truth, seed=1)
    ours, theirs = (model.fit(cohort, sampler=name, **QUIET) for name in ("blocked", "nuts"))
    errors = np.hypot(ours.convergence.table["mcse"], theirs.convergence.table["mcse"])
    assert ((ours.summary() - theirs.summary())["estimate"].abs() / errors).max() < 4
    assert (ours.summary()["se"] / theirs.summary()["se"]).between(0.88, 1.12).all()
    assert np.abs(ours.predict()["estimate"] - theirs.predict()["estimate"]).max() < 0.2
