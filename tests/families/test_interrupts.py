"""Ctrl-C keeps the draws of quantile and risk fits."""

from contextlib import contextmanager
from dataclasses import replace

import pytest

import bayeshiv as bh
from bayeshiv.families import posterior as curves
from bayeshiv.families.quantile import posterior as quantile
from bayeshiv.families.risk import posterior as risk

pytestmark = pytest.mark.filterwarnings("ignore::bayeshiv.ConvergenceWarning")


def press_once(monkeypatch, module, when):
    """Ctrl-C arrives while the progress bar is being moved."""
    pressed = []

    def report(text, share):
        if not pressed and when(text, share):
            pressed.append(text)
            raise KeyboardInterrupt

    monkeypatch.setattr(module, "progress_bar", contextmanager(lambda shown: iter([report])))


def test_risk(monkeypatch):
    press_once(monkeypatch, risk, lambda text, share: share >= 0.5)
    model = bh.FailureRisk("failed ~ adherence + cd4", select="lasso")
    fit = model.fit(bh.datasets.simulated_failure(subjects=600), seed=1)
    assert fit.idata["posterior"].sizes["draw"] == 500
    assert "Sampling was interrupted." in fit.notes
    assert fit.summary()["estimate"].notna().all()


def additive(quantiles, **run):
    model = bh.AdditiveQuantile("sqrt(cd4) ~ art + (1 | subject)", quantiles)
    return model.fit(bh.datasets.simulated_caprisa(30), seed=1, chains=1, ess=50, workers=1, **run)


def test_one_quantile_is_still_calibrated(monkeypatch):
    press_once(monkeypatch, quantile, lambda text, share: text.startswith("Q") and share > 0.001)
    fit = additive(0.5, draws=10**5)
    assert 100 <= fit.idata["posterior"].sizes["draw"] < 10**5
    assert "Sampling was interrupted." in fit.notes
    assert fit.summary()["se"]["art"] > fit.posterior_summary()["se"]["art"]


def test_a_list_keeps_its_finished_quantiles(monkeypatch):
    press_once(monkeypatch, quantile, lambda text, share: text.startswith("2 of 3"))
    fit = additive([0.25, 0.5, 0.75])
    assert fit.model.quantiles in ([0.25], [0.25, 0.5])
    assert list(fit.summary().index.unique("quantile")) == fit.model.quantiles
    assert "Sampling was interrupted." in fit.notes


def test_a_joint_fit_keeps_its_finished_quantiles(monkeypatch):
    sample = curves.sample

    def cut_short(design, *rest):
        draws, timing = sample(design, *rest)
        return replace(draws, interrupted=design.errors == 0.5), timing

    monkeypatch.setattr(curves, "sample", cut_short)
    model = bh.JointSurvival(quantile=[0.4, 0.5, 0.6], hazard="lambda1 + lambda2 + age + race")
    fit = model.fit(bh.datasets.simulated_macs(40), seed=1, chains=2, draws=100, ess=1)
    assert list(fit.summary().index.unique("quantile")) == [0.4]
    assert "Sampling was interrupted." in fit.notes
