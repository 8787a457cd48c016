"""Each model's checks pass when it is true, and fail when it is wrong."""

import pickle
import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayeshiv as bh

data = bh.datasets
CHECKS = [bh.prior_predictive, bh.predictive_check, bh.residual_check]


def quickly(model, cohort):
    with warnings.catch_warnings(action="ignore", category=bh.ConvergenceWarning):
        return model.fit(cohort, seed=1, chains=2, draws=250, ess=30, progress=False)


def changed(cohort, column, change):
    """The cohort with a change to one marker, which is censored again at its limit."""
    rows = cohort.timeline()
    values = pd.DataFrame({column: change(rows)})
    if column == "log10_viral_load":
        limit = np.log10(rows["limit"])
        values = values.assign(below=values[column] <= limit, above=False)
        values[column] = values[column].clip(limit)
    return cohort.with_values(values)


def counts(correlation=0.0, wave=0.0):
    """Normal errors that are AR(1) within each subject, around a line or a wave."""
    rng, (subjects, visits) = np.random.default_rng(0), (60, 12)
    errors = rng.standard_normal((subjects, visits))
    for k in range(1, visits):
        errors[:, k] = correlation * errors[:, k - 1] + (1 - correlation**2) ** 0.5 * errors[:, k]
    time = np.arange(visits)
    root = rng.normal(20, 3, (subjects, 1)) + 0.2 * time + wave * np.sin(time / 1.5) + 2 * errors
    table = {"subject": np.repeat(range(subjects), visits), "time": np.tile(time, subjects)}
    return bh.Cohort(pd.DataFrame(table | {"cd4": root.ravel() ** 2}), time_unit="year", cd4="cd4")


def quantile_fit(cohort, quantile=0.5):
    return quickly(bh.AdditiveQuantile("sqrt(cd4) ~ time + (1 | subject)", quantile), cohort)


@cache
def wrong(name, fitted):
    """The shared analysis, on data with a shape that it cannot take."""
    if name == "quantile":
        return quantile_fit(counts(wave=3))
    if name == "risk":
        rng = np.random.default_rng(0)
        age = rng.uniform(20, 70, 1500)
        failed = rng.random(1500) < expit(-3 + ((age - 40) / 15) ** 2)
        table = pd.DataFrame({"subject": range(1500), "age": age, "failed": failed})
        return quickly(bh.FailureRisk("failed ~ age"), bh.Cohort(subjects=table))
    model, cohort = fitted(name).model, fitted(name).cohort
    if name == "triage":

        def dip(rows):
            return rows["cd4"] * np.where(rows["time"].between(5, 7), 0.6, 1)

        return quickly(model, changed(cohort, "cd4", dip))
    # Treatment lapses for a while, or the load dips after its rebound.
    start, end, step = {"decay": (14, 28, 1.2), "joint": (1, 2, 1.5), "rebound": (3, 4, -1.5)}[name]

    def lapse(rows):
        chosen = rows["time"].between(start, end) & (rows["phase"] == rows["phase"].iloc[-1])
        return rows["log10_viral_load"] + step * chosen

    model = replace(model, quantile=None) if name == "joint" else model
    return quickly(model, changed(cohort, "log10_viral_load", lapse))


@pytest.fixture(scope="module", params=["decay", "rebound", "joint", "quantile", "risk", "triage"])
def name(request):
    return request.param


@pytest.mark.parametrize("check", CHECKS)
def test_a_true_model_passes_and_shows_nobody(name, fitted, check):
    # The shared quantile analysis lacks its cohort's slopes, so it is no true model.
    fit = quantile_fit(counts()) if name == "quantile" else fitted(name)
    result = check(fit)
    assert result.passed is True, result.sentence
    assert not result.table["flagged"].any()
    assert np.isfinite(result.table[["observed", "expected", "lower", "upper"]]).all(axis=None)
    figure = pickle.loads(pickle.dumps(result)).plot()
    words = [text.get_text() for text in figure.findobj(lambda x: hasattr(x, "get_text"))]
    assert "sim-" not in repr(result) + " ".join(words)
    assert ("Simulated data" in " ".join(words)) == fit.cohort.simulated


@pytest.mark.parametrize("check", CHECKS[1:])
def test_a_wrong_model_fails(name, fitted, check):
    result = check(wrong(name, fitted))
    assert result.passed is False
    assert result.table["flagged"].any()
    assert "from the fit" in result.sentence


@pytest.mark.parametrize("check", CHECKS[1:])
def test_the_seed_fixes_the_result(fit, check):
    first = check(fit, seed=3).table
    pd.testing.assert_frame_equal(first, check(fit, seed=3).table)
    assert not first.equals(check(fit, seed=4).table)


@pytest.mark.parametrize(
    ("name", "parameter", "prior", "why"),
    [
        # In log10 and not ln; per year and not per day; vague to absurdity.
        ("decay", "P1", bh.Prior("Normal", mu=5, sigma=0.5), "rule out the data"),
        ("decay", "lambda1", bh.Prior("LogNormal", mu=4.9, sigma=0.3), "prior of lambda1"),
        ("decay", "P1", bh.Prior("Normal", mu=0, sigma=100), "clinically possible"),
        # In copies and not their logarithm; per day and not per year; in cells and not their root.
        ("rebound", "beta1", bh.Prior("Normal", mu=1e4, sigma=1e3), "rule out the data"),
        ("joint", "lambda1", bh.Prior("LogNormal", mu=-2.7, sigma=0.3), "prior of lambda1"),
        ("joint", "hazard~age", bh.Prior("Normal", mu=0, sigma=1000), "hazards are a millionfold"),
        ("quantile", "Intercept", bh.Prior("Normal", mu=500, sigma=50), "over 9,000 cells"),
        ("triage", "Intercept", bh.Prior("Normal", mu=500, sigma=50), "over 9,000 cells"),
        # Per 100 cells and not per cell.
        ("risk", "cd4", bh.Prior("Normal", mu=-1, sigma=0.2), "odds are a millionfold"),
    ],
)
def test_a_prior_in_the_wrong_unit_or_an_absurd_one_fails(fitted, name, parameter, prior, why):
    fit = fitted(name)
    result = bh.prior_predictive(fit.model.with_priors({parameter: prior}), fit.cohort, seed=1)
    assert not result.passed
    assert why in result.sentence


def test_skewed_errors_show_in_the_tails(fitted):
    cohort = data.simulated_triage(subjects=1000, errors="skewed")
    table = bh.residual_check(quickly(fitted("triage").model, cohort)).table
    assert table.xs("share beyond it", level="statistic")["flagged"].any()


@pytest.mark.parametrize("quantile", [0.25, 0.5, [0.25, 0.5, 0.75]])
def test_serial_correlation_is_flagged_at_any_quantile(quantile):
    result = bh.residual_check(quantile_fit(counts(correlation=0.6), quantile))
    assert not result.passed
    assert "correlated from visit to visit" in result.sentence


def test_quantile_models_are_checked_by_the_share_under_their_curves(fitted):
    def shares(fit):
        return bh.predictive_check(fit).table.xs("share under the 0.5 curve", level="statistic")

    assert shares(wrong("quantile", fitted))["flagged"].any()
    joint = fitted("joint")
    assert shares(joint)["observed"].to_numpy() == pytest.approx(0.5, abs=0.1)
    idata = joint.idata.copy(deep=False)
    shift = idata["calibrated"]["shift"].copy()
    shift[..., [joint.design.curve_names.index(level) for level in ("P1", "P2")]] += 0.7
    idata["calibrated"] = idata["calibrated"].to_dataset().assign(shift=shift)
    assert shares(replace(joint, idata=idata))["flagged"].any()


def test_groups_whose_cd4_differs_are_caught_until_the_cd4_model_names_them():
    plan = bh.schedule(300, [0, 1, 2, 3, 4, 5], time_unit="year", covariates={"arm": ["A", "B"]})
    short = bh.JointSurvival(marker="cd4", hazard="cd4 + arm", cuts=[])
    whole = replace(short, cd4_model="time + arm + (1 + time | subject)")
    truth = {"cd4_arm[B]": -7, "hazard~cd4": -0.3, "log_hazard_1": -2.3}
    cohort = whole.simulate(plan, truth, seed=1)

    fit = quickly(short, cohort)
    result = bh.predictive_check(fit, by="arm")
    assert result.table.loc["Survival", "flagged"].any()
    with warnings.catch_warnings(action="ignore", category=bh.ConvergenceWarning):
        assert "Add arm to cd4_model" in fit.notes[0]
        assert fit.derived(by="arm")["unit"].str.contains("INCOMPLETE").all()
        assert fit.survival_curves(by="arm")["caution"].eq(fit.notes[0]).all()
        assert "INCOMPLETE" in fit.plot_survival(by="arm").get_suptitle()
        assert "caution" not in fit.survival_curves()

    fit = quickly(whole, cohort)
    assert bh.predictive_check(fit, by="arm").passed
    assert not any("incomplete" in note for note in fit.notes)


def test_a_recalibrated_risk_fit_is_not_checked_against_its_old_cohort(fitted):
    fit = fitted("risk").recalibrated(data.simulated_failure(subjects=800, seed=2))
    assert not fit.checkable
    for check in CHECKS[1:]:
        with pytest.raises(bh.DataError, match="before recalibration"):
            check(fit)


@pytest.mark.parametrize("name", ["rebound", "joint"])
def test_cd4_axes_read_in_cells(fitted, name):
    fit = fitted(name)
    (axes,) = (each for each in fit.plot().axes if each.get_ylabel() == "CD4 (cells/µL)")
    middle = fit.observations().query("stage == 'cd4'")["value"].median()
    label = axes.yaxis.get_major_formatter()(middle).replace(",", "")
    assert float(label) == pytest.approx(fit.cohort.visits["cd4"].median(), rel=0.01)
