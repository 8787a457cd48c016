from functools import cache

import numpy as np
import pandas as pd
import pytest

import bayeshiv as bh
from bayeshiv.families.curve_scoring import CurveScorer
from bayeshiv.resampling.proposal import log_mean_exp

QUIET = {"workers": 1, "progress": False}
# For each analysis, a term that its simulated data have.
NEEDED = {
    "ViralDecay": "lambda2",
    "ViralRebound": "beta4",
    "JointSurvival": "cd4_time",
    "AdditiveQuantile": "art",
    "FailureRisk": "cd4",
    "CD4Triage": "lymphocytes",
}
# How far exact refits may lie from the approximation: in elpd, or as a share of the check loss.
ELPD_SLACK, LOSS_SLACK = 0.25, 0.02


@cache
def validated(fit):
    return bh.cross_validate(fit, **QUIET)


def test_every_fit_is_scored_by_subject_and_names_none(fit):
    check = validated(fit)
    assert check.passed, check.sentence
    scores = check.by_subject["score"]
    assert list(scores.index) == list(fit.model.scorer(fit).subjects)
    assert check.table["score"].item() == pytest.approx(scores.sum())
    assert check.table["se"].item() == pytest.approx(scores.sem() * len(scores))
    texts = [x.get_text() for x in check.plot().findobj(lambda x: hasattr(x, "get_text"))]
    shown = " ".join([repr(check), check._repr_html_(), *texts])
    assert not [name for name in scores.index if name in shown]


def test_the_approximation_matches_an_exact_refit(fit):
    """For the subject who is hardest to predict, and so moves the fit much."""
    scorer, scores = fit.model.scorer(fit), validated(fit).by_subject["score"].to_numpy()
    exact, converged = scorer.held_out(scores == scores.min(), seed=1)
    slack = ELPD_SLACK if scorer.name == "elpd" else -LOSS_SLACK * scores.min()
    assert converged
    assert exact.item() == pytest.approx(scores.min(), abs=slack)


def test_exact_refits_remove_as_much_optimism_as_the_approximation(fitted):
    fit = fitted("decay")
    scorer, scores = fit.model.scorer(fit), validated(fit).by_subject["score"].to_numpy()
    apparent = log_mean_exp(scorer.log_likelihood())
    worst = np.argsort(scores - apparent)[:4]
    exact = [scorer.held_out(np.arange(len(scores)) == k, seed=k)[0].item() for k in worst]
    optimism = np.sum(apparent[worst] - exact)
    assert optimism > 2
    assert np.sum(apparent[worst] - scores[worst]) == pytest.approx(optimism, rel=0.15)


@pytest.mark.filterwarnings("ignore::bayeshiv.ConvergenceWarning")
def test_the_true_model_ranks_over_one_that_lacks_a_term(fit, monkeypatch):
    monkeypatch.setattr(CurveScorer, "most_cells", 40_000)
    name = NEEDED[type(fit.model).__name__]
    # A prior that pins the term at 0 removes it, and needs no compilation.
    size = np.abs(fit.idata["posterior"][name].values).mean()
    model = fit.model.with_priors({name: bh.Prior("Normal", mu=0, sigma=size / 1000)})
    wrong = model.fit(fit.cohort, seed=1, chains=2, draws=300, ess=50, **QUIET)
    check = bh.rank({"wrong": wrong, "$true$": fit}, refits=0, **QUIET)
    assert list(check.table.index) == ["$true$", "wrong"]
    assert not check.passed
    assert check.table["difference"]["wrong"] < -check.table["difference_se"]["wrong"]
    assert len(check.plot().axes[0].get_yticklabels()) == 2


@pytest.fixture(scope="module")
def cohort():
    return bh.datasets.simulated_decay(25)


def decay(cohort, **options):
    model = bh.ViralDecay(covariance="diagonal", covariates={"lambda1": "arm"}, **options)
    return model.fit(cohort, seed=1, draws=600, progress=False)


def remade(cohort, change=lambda table: table, time_unit="day"):
    table = cohort.visits[["subject", "time", "log10_viral_load", "below"]]
    table = change(table.merge(cohort.subjects[["subject", "arm"]]))
    roles = {"log10_viral_load": "log10_viral_load", "below": "below"}
    return bh.Cohort(table, time_unit=time_unit, **roles)


def test_rank_passes_a_true_model_and_pairs_its_errors(cohort):
    flat = {"lambda2": bh.Prior("Normal", mu=0, sigma=1e-4)}
    fits = {"true": decay(cohort), "flat": decay(cohort, priors=flat)}
    check = bh.rank(fits, **QUIET)
    gaps = validated(fits["flat"]).by_subject["score"] - validated(fits["true"]).by_subject["score"]
    assert check.passed
    assert check.table["clearly_behind"].tolist() == [False, True]
    assert check.table["difference"]["flat"] == pytest.approx(gaps.sum())
    assert check.table["difference_se"]["flat"] == pytest.approx(gaps.sem() * len(gaps))
    assert not bh.rank(dict(reversed(fits.items())), **QUIET).passed


def test_neither_the_time_unit_nor_the_order_of_rows_matters(cohort):
    weeks = remade(cohort, lambda x: x.assign(time=x["time"] / 7).iloc[::-1], "week")
    table = bh.rank({"days": decay(remade(cohort)), "weeks": decay(weeks)}, **QUIET).table
    assert table["difference"].min() > -0.5


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda x: x[x["subject"] != x["subject"][0]], "has 1 of the subjects"),
        (lambda x: x.iloc[:-1], "225 and 224 rows"),
        (lambda x: x.assign(time=x["time"] * 1.01), "different times"),
        (lambda x: x.assign(below=x["below"] | (x.index == 0)), "censored differently"),
        (lambda x: x.assign(log10_viral_load=x["log10_viral_load"] + 0.1), "different scales"),
    ],
)
def test_rank_refuses_other_data(cohort, change, reason):
    fits = {"a": decay(remade(cohort)), "b": decay(remade(cohort, change))}
    with pytest.raises(bh.DataError, match=reason):
        bh.rank(fits)


def test_rank_refuses_other_responses_and_quantiles(fitted):
    quantile = fitted("quantile")
    for first, second, reason in [
        (fitted("decay"), fitted("rebound"), "viral load after interruption"),
        (fitted("decay"), quantile, "check loss"),
        (quantile.at(0.25), quantile.at(0.5), "quantiles"),
        (quantile, "fit.nc", "model.fit"),
    ]:
        with pytest.raises(bh.DataError, match=reason):
            bh.rank({"a": first, "b": second})
    with pytest.raises(bh.DataError, match="two or more"):
        bh.rank({"a": quantile})


def test_an_outlying_subject_is_refitted(cohort):
    def outlying(table):
        first = table["subject"] == table["subject"][0]
        zigzag = 1.5 * first * (table.index % 2)
        return table.assign(log10_viral_load=table["log10_viral_load"] + zigzag)

    fit = decay(remade(cohort, outlying))
    hasty, check = bh.cross_validate(fit, refits=0), validated(fit)
    assert not hasty.passed
    assert "Pareto k" in hasty.sentence
    assert check.passed
    assert check.by_subject["refitted"].equals(check.by_subject["pareto_k"] > 0.7)
    assert check.by_subject["refitted"].iloc[0]


def test_folds_agree_with_leaving_one_out(fitted):
    fit = fitted("decay")
    folded = bh.cross_validate(fit, folds=5, **QUIET)
    assert folded.passed
    assert folded.by_subject["refitted"].all()
    gaps = folded.by_subject["score"] - validated(fit).by_subject["score"]
    assert abs(gaps.mean()) < 3 * gaps.sem() < 0.2
    for folds in (1, 41, 2.5):
        with pytest.raises(bh.DataError, match="folds"):
            bh.cross_validate(fit, folds=folds)


def test_cutoffs_chosen_from_noise_gain_nothing():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.normal(size=(300, 6)), columns=[*"abcdef"])
    table = table.assign(subject=range(300), failed=rng.random(300) < 0.4)
    model = bh.FailureRisk("failed ~ a + b + c + d + e + f", cutoffs=True)
    fit = model.fit(bh.Cohort(subjects=table), seed=1, progress=False)
    share = table["failed"].mean()
    guessing = np.log(np.where(table["failed"], share, 1 - share)).sum()
    with pytest.warns(UserWarning, match="flatters"):
        flattered = fit.model.scorer(fit).approximate()[0].sum()
    assert validated(fit).table["score"].item() < guessing < flattered
