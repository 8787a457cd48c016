"""One small analysis for each model. Every test here runs over all of them."""

from functools import cache

import pytest

import bayeshiv as bh

data = bh.datasets
ANALYSES = {
    "decay": lambda: (
        bh.ViralDecay(covariance="diagonal", covariates={"lambda1": "arm"}),
        data.simulated_decay(40),
    ),
    "rebound": lambda: (
        bh.ViralRebound(covariance="diagonal", links={"beta1": ["lambda1"]}),
        data.simulated_rebound(40),
    ),
    "joint": lambda: (
        bh.JointSurvival(hazard="lambda1 + lambda2 + age + race"),
        data.simulated_macs(80),
    ),
    "quantile": lambda: (
        bh.AdditiveQuantile("sqrt(cd4) ~ s(time) + art + (1 | subject)", [0.25, 0.5]),
        data.simulated_caprisa(50),
    ),
    "risk": lambda: (
        bh.FailureRisk("failed ~ adherence + discontinued + cd4"),
        data.simulated_failure(subjects=1500),
    ),
    "triage": lambda: (
        bh.CD4Triage(markers=["wbc", "lymphocytes"], site="site"),
        bh.CD4Triage(markers=["wbc", "lymphocytes"]).simulate(
            data.simulated_triage(subjects=300), {"wbc": 0.5, "lymphocytes": 0.12}, seed=1
        ),
    ),
}


@cache
def _fitted(name):
    model, cohort = ANALYSES[name]()
    return model.fit(cohort, seed=1, progress=False)


@pytest.fixture(scope="session")
def fitted():
    """The fit of one analysis, by name. It is shared, so a test must not change it."""
    return _fitted


@pytest.fixture(scope="session", params=list(ANALYSES))
def fit(request):
    return _fitted(request.param)
