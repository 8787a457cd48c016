"""The posterior against quadrature and NUTS, and what is built on it."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from typer.testing import CliRunner

import bayeshiv as bh
from bayeshiv.analysis import read_analysis
from bayeshiv.cli import app
from bayeshiv.families.risk import validation
from bayeshiv.sampling.logistic import log_likelihoods

QUIET = {"seed": 1, "progress": False}
FORMULA = "failed ~ route + adherence + side_effects + cd4 + fsi"
MODEL = bh.FailureRisk(FORMULA, index=["hb", "tc", "scr"], imputations=4)
SITES = {site: bh.datasets.simulated_failure(site) for site in ("training", "internal", "external")}


def cohort(table):
    return bh.Cohort(subjects=pd.DataFrame(table).reset_index(names="subject"))


def simulated(coefficients, count, seed=0, intercept=-1):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.standard_normal((count, len(coefficients)))).add_prefix("x")
    return table.assign(y=rng.logistic(size=count) < intercept + table @ coefficients)


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(SITES["training"], **QUIET)


def test_the_quick_likelihood_is_the_plain_one():
    rng = np.random.default_rng(0)
    rows, points = rng.standard_normal((700, 3)), rng.standard_normal((300, 3)) * [1, 1, 40]
    expected = special.log_expit(points @ rows.T).sum(axis=1)
    assert log_likelihoods(rows, points) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("events", "prior", "density", "sampler"),
    [
        ((30, 55), None, stats.norm(0, 2.5), "independence"),
        ((30, 0), None, stats.norm(0, 2.5), None),
        ((30, 55), bh.Prior("Uniform", lower=0, upper=0.5), stats.uniform(0, 0.5), "hamiltonian"),
        ((30, 0), bh.Prior("StudentT", nu=7, mu=0, sigma=2), stats.t(7, 0, 2), None),
    ],
)
def test_the_posterior_is_that_of_quadrature_also_under_separation(events, prior, density, sampler):
    table = {"x": np.repeat([0, 1], 100), "y": np.concatenate([np.arange(100) < n for n in events])}
    model = bh.FailureRisk("y ~ x", priors={"x": prior} if prior else {})
    fit = model.fit(data := cohort(table), draws=3000, **QUIET)
    assert sampler in (None, fit.idata.attrs["sampler"])
    a, b = np.meshgrid(
        np.linspace(-2.5, 0.5, 300), np.linspace(*density.ppf([1e-7, 1 - 1e-7]), 4000)
    )
    weight = density.pdf(b) * stats.norm(0, model.priors_on(data)["Intercept"].bulk[1]).pdf(a)
    for count, odds in zip(events, (a, a + b), strict=True):
        weight *= stats.binom.pmf(count, 100, special.expit(odds))
    shares = np.array([0.025, 0.25, 0.5, 0.75, 0.975])
    cdf = (weight.sum(axis=1).cumsum() - weight.sum(axis=1) / 2) / weight.sum()
    found = np.interp(fit.draws()["x"].quantile(shares), b[:, 0], cdf)
    assert (np.abs(found - shares) < 0.07 * np.sqrt(shares * (1 - shares)) + 0.005).all()
    assert model.reference(data, bootstrap=0, **QUIET).converged == all(events)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayeshiv.ConvergenceWarning")
@pytest.mark.parametrize("select", ["lasso", "horseshoe"])
def test_shrinkage_agrees_with_nuts_on_the_graph(select):
    data = cohort(simulated([1.2, 0, 0, 0.2], 200).eval("x1 = 50 + 10 * x1"))
    priors = {"x3": bh.Prior("Normal", mu=0, sigma=1)}
    model = bh.FailureRisk("y ~ x0 + x1 + x2 + x3", select, priors=priors)
    ours, theirs = (model.fit(data, sampler=x, draws=2000, **QUIET) for x in (None, "nuts"))
    assert ours.converged
    for name, x in ours.draws().items():
        assert stats.ks_2samp(x, theirs.draws()[name]).statistic < 0.06, name
    plain = replace(model, select=None).fit(data, **QUIET).summary()["estimate"]
    assert (ours.summary()["estimate"] / plain)[["x1", "x2"]].between(0, 0.95).all()


def test_pooling_removes_the_bias_of_gaps_and_matches_rubins_rules():
    whole = simulated([1, 1], 3000).eval("x1 = x1 + x0")
    lost = np.random.default_rng(1).random(3000) < special.expit(2 * whole["y"] + whole["x0"] - 2)
    model, data = bh.FailureRisk("y ~ x0 + x1"), cohort(whole.assign(x1=whole["x1"].mask(lost)))
    ours, rubin = model.fit(data, **QUIET).summary(), model.reference(data, bootstrap=0).summary()
    full = model.fit(cohort(whole), **QUIET).summary()
    assert ((ours["estimate"] - full["estimate"]) / ours["se"]).abs().max() < 2
    assert (ours["se"] / rubin["se"]).between(0.88, 1.08).all()
    assert ours.loc["x1", "se"] > 1.1 * full.loc["x1", "se"]


def test_cross_validation_sees_through_cut_offs_on_noise():
    model = bh.FailureRisk(f"y ~ {' + '.join(f'x{k}' for k in range(30))}", cutoffs=True)
    fits = (model.fit(cohort(simulated([0] * 30, 600, seed)), **QUIET) for seed in range(8))
    checks = [each.cross_validate(folds=5, repeats=1, workers=1, progress=False) for each in fits]
    apparent, honest = np.mean([check.table["auc"] for check in checks], axis=0)
    assert apparent > 0.7
    assert honest == pytest.approx(0.5, abs=0.03)
    assert not any(check.passed for check in checks)


def test_held_out_outcomes_reach_no_step(fit):
    design, model = fit.design, replace(MODEL, cutoffs=True, select="lasso")
    design = model.design(fit.cohort)
    train = np.arange(len(design.outcome)) % 3 > 0
    flipped = replace(design, outcome=np.where(train, design.outcome, 1 - design.outcome))
    one, other = (
        validation.held_out_risks(model, x, train, x.values[~train], np.random.default_rng(0))
        for x in (design, flipped)
    )
    assert np.array_equal(one[0], other[0])
    table = SITES["internal"].subjects
    blind = fit.predict(bh.Cohort(subjects=table.drop(columns="failed")))
    pd.testing.assert_frame_equal(fit.predict(SITES["internal"]), blind)


def test_a_shifted_site_fails_validation_until_recalibrated(fit):
    check = fit.validate(internal=SITES["internal"], external=SITES["external"])
    assert not check.passed
    assert check.table["in_the_large"].abs().round().tolist() == [0, 0, 1]
    for end in ("lower", "upper"):
        assert (check.table[f"posterior_auc_{end}"] - check.table[f"auc_{end}"]).abs().max() < 0.02
    later = bh.datasets.simulated_failure("external", 10000, seed=2)
    before, after = (x.validate(later=later) for x in (fit, fit.recalibrated(SITES["external"])))
    assert abs(after.table.loc["later", "in_the_large"]) < 0.2
    assert after.table.loc["later", "brier"] < before.table.loc["later", "brier"]
    level = fit.recalibrated(SITES["external"], slope=False).summary()["estimate"]
    assert level["cd4"] == pytest.approx(fit.summary().loc["cd4", "estimate"])


def test_the_nomogram_gives_back_the_risk_and_no_labels_collide():
    table = simulated([2, -0.02, -1], 4000).assign(site=np.tile(list("abcd"), 1000))
    exact = {"x0": 2, "x1": -0.02}
    priors = {name: bh.Prior("Normal", mu=x, sigma=1e-4) for name, x in exact.items()}
    fit = bh.FailureRisk("y ~ x0 + x1 + x2 + site", priors=priors).fit(cohort(table), **QUIET)
    nomogram = fit.nomogram()
    points = {name: nomogram.points(name, table[name]) for name in ("x0", "x1", "x2")}
    points["site"] = [nomogram.points("site", level) for level in table["site"]]
    points = pd.DataFrame(points)
    assert nomogram.risk(points.sum(axis=1)) == pytest.approx(fit.predict()["estimate"].to_numpy())
    assert points.min().tolist() == pytest.approx([0] * 4)
    assert points.max()[["x0", "x1"]].tolist() == pytest.approx([100, 1], rel=0.15)
    figure = fit.plot_nomogram()
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(figure.bbox.x0 <= box.x0 and box.x1 <= figure.bbox.x1 for box in boxes)


def test_whole_points_follow_the_coefficients():
    table = simulated([0, 0], 100_000)
    odds = 1.5 * (table["x0"] < 0.5) + 0.9 * (table["x1"] >= 0) - 2.5
    table["y"] = np.random.default_rng(1).logistic(size=100_000) < odds
    fit = bh.FailureRisk("y ~ x0 + x1", cutoffs={"x0": 0.5, "x1": 0}).fit(cohort(table), **QUIET)
    score = fit.points()
    assert score.table["points"].to_dict() == {
        **{("x0", "under 0.5"): 10, ("x0", "0.5 or more"): 0},
        **{("x1", "under 0"): 0, ("x1", "0 or more"): 6},
    }
    expected = special.expit(0.15 * score.risks.index.to_numpy() - 2.5)
    assert score.risks[["predicted", "observed"]].T.to_numpy() == pytest.approx(
        np.array([expected] * 2), abs=0.02
    )
    applied = score.apply(cohort({"x0": [0, 1, None], "x1": [1, -1, -1]}))
    assert applied["points"].tolist() == [16, 0, pd.NA]
    assert applied["high_risk"].tolist() == [True, False, pd.NA]
    found = bh.risk.youden_cutoffs(cohort(table), "y", ["x0", "x1"])
    assert found["threshold"].tolist() == pytest.approx([0.5, 0], abs=0.05)
    assert found["higher"].tolist() == [False, True]


def test_the_steps_work_alone(fit):
    data, columns = SITES["training"], ["hb", "tc", "scr"]
    weights = bh.risk.stepwise_index(data, "failed", columns, imputations=4, seed=1)
    assert weights.index.tolist()[:2] == ["hb", "tc"]
    assert weights["tc"] == pytest.approx(fit.learned["weights"]["tc"], rel=0.2)
    imputed = bh.risk.impute(data, "failed", [*columns, "route"], imputations=2, seed=1)
    assert imputed.table["mean_after"].tolist() == pytest.approx(imputed.table["mean_before"], 0.01)
    assert not imputed.tables[0].isna().any(axis=None)
    check = bh.risk.missingness(data, [*columns, "route"], max_missing=0.06)
    assert (check.passed, check.table.attrs["p"] > 0.01) == (False, True)
    events = bh.risk.events_per_predictor(data, "failed", ["route", "hb"])
    assert events == data.subjects["failed"].sum() / 3
    p = bh.risk.baseline_table(SITES, ["age", "hb"])["p"].dropna().droplevel(1)
    assert p["age"] < 1e-9
    path = bh.risk.lasso_path(data, MODEL, folds=5, seed=1)
    assert (path.table.loc["fsi"] < 0).all()
    assert all(each.plot().axes for each in (imputed, check, path))


def test_a_study_of_a_known_truth_covers_it():
    model = bh.FailureRisk("failed ~ side_effects + age")
    design = bh.datasets.simulated_failure(subjects=600)
    study = bh.simulation_study(
        model, design, {"side_effects": 1, "age": 0.02}, replicates=40, workers=1, progress=False
    )
    assert study.passed
    assert (study.table["bias"].abs() < 3 * study.table["bias_mcse"]).all()


@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("x0 + x1", {}, "needs an outcome"),
        ("y ~ x0 + y", {}, "cannot be one"),
        ("x0 ~ x1", {}, "not yes or no"),
        ("never ~ x0", {}, "nobody failed"),
        ("y ~ x0 + never", {}, "same for every subject"),
        ("y ~ x0 + I(2 * x0)", {}, "collinear"),
        ("y ~ x0 + sparse", {}, "over the cap"),
        ("y ~ x0 + subject", {}, "identifies the subjects"),
        ("y ~ x0", {"index": ["x1"]}, "must name fsi"),
        ("y ~ abs(x0)", {"cutoffs": ["x0"]}, "as it stands"),
        ("y ~ x0", {"select": "ridge"}, "select must be"),
        ("y ~ x0", {"priors": {"x9": bh.Prior("Normal", mu=0, sigma=1)}}, "does not have"),
    ],
)
def test_a_model_that_cannot_be_is_refused(formula, options, words):
    table = simulated([1, 1], 100).assign(never=0, sparse=lambda x: x["x1"][:50])
    with pytest.raises(bh.DataError, match=words):
        bh.FailureRisk(formula, **options).prior_table(cohort(table))


def test_from_an_analysis_file_to_a_report_and_predictions(tmp_path):
    table = bh.datasets.simulated_failure(subjects=900).subjects.rename(columns={"subject": "id"})
    table["failed"] = table["failed"].astype(float).mask(table.index < 30)
    table.to_csv(tmp_path / "x.csv", index=False)
    text = '[data]\nsubjects = "x.csv"\nsubject = "id"\n[model]\ntype = "failure-risk"\n'
    text += f'formula = "{FORMULA}"\nindex = ["hb", "tc"]\ncutoffs = ["cd4"]\nimputations = 2\n'
    (tmp_path / "a.toml").write_text(text + "[sampling]\nseed = 1\n")
    paths = [str(tmp_path / name) for name in ("a.toml", "out", "out/fit.nc", "x.csv", "p.csv")]
    for command in (
        ["run", paths[0], "--out", paths[1]],
        ["predict", *paths[2:4], "--out", paths[4]],
    ):
        result = CliRunner().invoke(app, command)
        assert result.exit_code == 0, result.output
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert all(x in page for x in ("Cross-validated: AUC", "Nomogram", "Included against excluded"))
    assert "sim-0" not in page
    written, loaded = pd.read_csv(paths[4]), bh.load(paths[2])
    assert written["subject"].tolist() == table["id"].tolist()
    assert written["estimate"].tolist() == pytest.approx(
        loaded.predict(seed=1)["estimate"].tolist()
    )
    assert len(loaded.excluded) == 30


def test_a_level_of_the_excluded_alone_stops_nothing():
    table = simulated([1], 200).astype({"y": float}).assign(site=np.tile(list("ab"), 100))
    table.loc[3, ["y", "site"]] = np.nan, "c"
    fit = bh.FailureRisk("y ~ x0 + site").fit(cohort(table), **QUIET)
    assert np.flatnonzero(fit.predict()["estimate"].isna()).tolist() == [3]
    assert fit.validate().table[["subjects", "no_outcome"]].iloc[0].tolist() == [199, 1]


def test_only_the_columns_in_use_are_asked_for(fit):
    assert "scr" not in fit.learned["weights"]
    table = SITES["internal"].subjects.dropna()
    without = bh.Cohort(subjects=table.drop(columns="scr"))
    assert fit.predict(without)["estimate"].tolist() == pytest.approx(
        fit.predict(bh.Cohort(subjects=table))["estimate"].tolist()
    )
    assert fit.points().apply(without)["points"].notna().all()
    with pytest.raises(bh.DataError, match="cd4 is missing for 100%"):
        fit.validate(bh.Cohort(subjects=table.assign(cd4=np.nan)))


def test_what_rests_on_the_training_set_is_refused_after_recalibration(fit):
    moved = fit.recalibrated(SITES["external"])
    for call in (moved.points, moved.cross_validate, lambda: bh.compare(moved, fit)):
        with pytest.raises(bh.DataError, match="before recalibration"):
            call()
    assert "Points" not in [exhibit.heading for exhibit in moved.exhibits([None])]


@pytest.mark.parametrize(
    "cells", [[f"Name {k}" for k in range(30)], ["05-Jan-2020", "06-Jan-2020"] * 15]
)
def test_names_and_dates_reach_no_table(cells):
    with pytest.raises(bh.DataError, match=r"identifier|dates"):
        bh.risk.baseline_table(cohort(simulated([1], 30).assign(z=cells)), ["z"], by="y")


def test_an_analysis_file_can_derive_the_outcome(tmp_path):
    visits = {"subject": [1, 1, 2, 2], "time": [24, 36] * 2, "rna": [900, 800, 900, 400]}
    pd.DataFrame(visits).to_csv(tmp_path / "x.csv", index=False)
    (tmp_path / "a.toml").write_text(
        '[data]\nvisits = "x.csv"\ntime_unit = "week"\nviral_load = "rna"\nlimit = 50\n'
        '[failure]\nthreshold = 500\n[model]\ntype = "failure-risk"\nformula = "failed ~ age"\n'
    )
    assert read_analysis(tmp_path / "a.toml").cohort().subjects["failed"].tolist() == [True, False]
