from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayeshiv as bh
from bayeshiv.checks.movement import movement
from bayeshiv.checks.prior_sets import chosen_sets
from bayeshiv.families.risk.result import RiskFit

ARM = "lambda1~arm[B]"


def normal(sigma, mu=0):
    return bh.Prior("Normal", mu=mu, sigma=sigma)


def check(fit, priors=None, **options):
    return bh.sensitivity(fit, priors, **options, workers=1, progress=False)


@pytest.fixture(scope="module")
def decay():
    model = bh.ViralDecay(covariance="diagonal", covariates={"lambda1": "arm"})
    return model.fit(bh.datasets.simulated_decay(), seed=1, progress=False)


@pytest.fixture(scope="module")
def cohort():
    """All five subjects with `rare` fail, so only its prior keeps its coefficient finite."""
    rng = np.random.default_rng(1)
    x, rare = rng.normal(size=2000), np.arange(2000) < 5
    failed = rare | (rng.logistic(size=2000) < x - 1)
    columns = {"subject": [f"id{k}" for k in range(2000)], "x": x, "rare": 1 * rare}
    return bh.Cohort(subjects=pd.DataFrame(columns).assign(failed=1 * failed), simulated=True)


@pytest.fixture(scope="module")
def risk(cohort):
    return bh.FailureRisk("failed ~ x + rare").fit(cohort, seed=1, progress=False)


@pytest.mark.parametrize("quick", [False, True])
def test_it_flags_what_the_prior_drives_and_clears_what_the_data_determine(risk, quick):
    found = check(risk, ["tighter", "wider"], quick=quick)
    assert list(found.table)[:5] == ["estimate", "lower", "upper", "shift", "converged"]
    assert not found.passed
    assert (found.table.loc["rare", "changes"][["tighter", "wider"]] == "estimate").all()
    assert 'Under "wider", the estimate moves for rare (+' in found.sentence
    assert (found.table.loc["x", "changes"] == "").all()
    # No draw lies where the wider prior lets that coefficient go.
    assert found.table.loc[("x", "wider"), "method"] == "refit"


def test_quick_agrees_with_refits_and_samples_nothing_where_the_data_decide(cohort, monkeypatch):
    fit = bh.FailureRisk("failed ~ x").fit(cohort, seed=1, progress=False)
    slow = check(fit)
    monkeypatch.setattr(bh.FailureRisk, "fit", None)
    quick = check(fit, quick=True)
    sets = ["main", "tighter", "wider", "heavy-tailed", "sceptical"]
    assert list(slow.table.loc["x"].index) == sets
    assert slow.passed
    assert quick.passed
    assert set(quick.table["method"]) == {"", "reweighted"}
    assert quick.table["shift"].tolist() == pytest.approx(slow.table["shift"].tolist(), abs=0.1)
    # A normal likelihood times a normal prior, whose SD goes from 2.5 to 0.5.
    main = fit.summary().loc["x"]
    pull = -main["estimate"] * main["se"] * (0.5**-2 - 2.5**-2)
    assert quick.table.loc[("x", "sceptical"), "shift"] == pytest.approx(pull, abs=0.03)


def test_a_prior_that_holds_an_estimate_in_place_shows_in_the_width(cohort):
    model = bh.FailureRisk("failed ~ x + rare", priors={"rare": normal(0.02)})
    found = check(model.fit(cohort, seed=1, progress=False), ["wider"])
    assert found.table.loc[("rare", "wider"), "width"] == pytest.approx(2, rel=0.1)
    assert "the interval's width changes for rare" in found.sentence


def test_shrinkage_is_reweighted_by_its_global_scale_or_replaced_by_a_refit(cohort):
    small = bh.Cohort(subjects=cohort.subjects[5:205].assign(z=np.arange(200) % 2))
    fit = bh.FailureRisk("failed ~ x + z", select="lasso").fit(small, seed=1, progress=False)
    sets = {"harder": {"shrinkage": bh.Prior("HalfNormal", sigma=0.5)}, "own": {"x": normal(1)}}
    quick, slow = check(fit, sets, quick=True).table, check(fit, {"harder": sets["harder"]}).table
    assert quick.loc["x", "method"].tolist() == ["", "reweighted", "refit"]
    assert quick.loc[("shrinkage", "harder"), "shift"] < -0.3
    assert (quick["shift"] - slow["shift"]).abs().max() < 0.15
    assert list(chosen_sets(fit, fit.model.priors_on(small), None)["sceptical"]) == ["shrinkage"]


def test_a_prior_that_the_data_outweigh_passes(decay):
    found = check(decay, {"wide": {ARM: normal(2).to_dict()}})
    assert found.passed
    assert f"Normal(mu=0, sigma=2) on {ARM}" in found.sentence


def test_a_prior_that_changes_a_conclusion_is_named(decay):
    found = check(decay, {"null": {ARM: normal(0.002)}})
    assert not found.passed
    assert found.table.loc[(ARM, "null"), "shift"] < -3
    assert f"whether zero is excluded changes for {ARM}" in found.sentence
    assert found.quantities.loc[("half_life1 (arm: B - A)", "null"), "changes"] == "sign"
    assert f"{ARM}: sign" in [axes.get_title("left") for axes in found.plot().axes]


def test_a_refit_has_the_fits_own_settings_and_seed(decay):
    fit = decay.model.fit(decay.cohort, seed=7, chains=3, draws=700, ess=600, progress=False)
    same = check(fit, {"same": {ARM: fit.model.priors_on(fit.cohort)[ARM]}})
    assert same.table["shift"].abs().max() < 1e-9
    assert "the same priors" in same.sentence


def test_failed_and_unconverged_refits_are_named_and_keep_their_rows(risk, monkeypatch):
    real = bh.FailureRisk.fit

    def unlucky(model, cohort, **settings):
        if model.priors["x"] == normal(1):
            raise bh.DataError("No starting point is possible.")
        return real(model, cohort, **settings | {"draws": 20})

    monkeypatch.setattr(bh.FailureRisk, "fit", unlucky)
    found = check(risk, {"$a$": {"x": normal(1)}, "short": {"x": normal(0.001)}})
    assert not found.passed
    assert '"$a$" FAILED: No starting point is possible.' in found.sentence
    assert '"short" has NOT CONVERGED' in found.sentence
    rows = found.table.loc["x"]
    assert rows["converged"].tolist() == [True, False, False]
    assert rows["method"].tolist() == ["", "failed", "refit"]
    assert (found.table["changes"] == "").all()
    assert "NOT ALL FITS CONVERGED" in found.plot().get_suptitle()


def test_no_verdict_rests_on_an_unconverged_main_fit(risk):
    short = replace(risk, idata=risk.idata.isel(draw=slice(20), missing_dims="ignore"))
    found = check(short, ["tighter"], quick=True)
    assert not found.passed
    assert '"main" has NOT CONVERGED' in found.sentence


@pytest.mark.parametrize("quick", [False, True])
def test_decisions_are_counted_and_no_patient_is_named(risk, monkeypatch, quick):
    def decisions(fit):
        return fit.predict().set_index("subject")["estimate"] > 0.5

    monkeypatch.setattr(RiskFit, "decisions", decisions, raising=False)
    found = check(risk, {"mild": {"x": normal(2)}, "flat": {"x": normal(0.03)}}, quick=quick)
    flat = risk.model.with_priors({"x": normal(0.03)}).fit(risk.cohort, seed=1, progress=False)
    turned = (decisions(risk) & ~decisions(flat)).sum()
    assert found.decisions["changed"].tolist() == [False, False, True]
    assert found.decisions.loc["flat", "to_no"] == turned > 100
    assert f"of 2,000 decisions 0 turn to yes and {turned} to no" in found.sentence
    assert "by_chance" in found._repr_html_()
    assert "id1" not in found._repr_html_()


def test_monte_carlo_error_alone_seldom_changes_anything():
    """Every true interval ends at zero, where a sign is most fragile."""
    rng = np.random.default_rng(1)

    def summary():
        x = rng.normal(1.96, 1, (400, 2000))
        lower, upper = np.quantile(x, [0.025, 0.975], axis=0)
        columns = {"estimate": x.mean(axis=0), "se": x.std(axis=0), "lower": lower, "upper": upper}
        return pd.DataFrame(columns).assign(ess=400, kind="coefficient")

    shares = movement(summary(), summary())["changes"].value_counts(normalize=True)
    assert set(shares.index) == {"", "borderline", "sign"}
    assert shares["sign"] < 0.06 < 0.4 < shares["borderline"]


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"a": {"lamda1": normal(1)}}, "In the set \"a\".*Did you mean 'lambda1'"),
        ({"a": {"sigma": normal(1)}}, "sigma is positive"),
        ({"a": {"sigma": 3}}, "A prior is"),
        ({"lambda1": normal(1)}, "named sets"),
        ({}, "named sets"),
        ({"main": {ARM: normal(1)}}, "any text but"),
        (["skeptical"], "Did you mean 'sceptical'"),
    ],
)
def test_a_slip_is_refused_before_any_sampling(decay, monkeypatch, priors, message):
    monkeypatch.setattr(bh.ViralDecay, "fit", None)
    with pytest.raises(bh.DataError, match=message):
        check(decay, priors)


def test_what_no_refit_could_match_or_no_report_could_show_is_refused(risk, decay):
    with pytest.raises(bh.DataError, match="before recalibration"):
        check(risk.recalibrated(risk.cohort))
    with pytest.raises(bh.DataError, match="names no subject"):
        check(decay, by="subject")
    with pytest.raises(bh.DataError, match="not a ViralDecay"):
        check(decay.model)
