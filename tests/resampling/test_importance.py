import numpy as np
import pymc as pm
import pytest
from scipy import stats

from bayeshiv import Prior
from bayeshiv.design import curves
from bayeshiv.design.stages import Stage
from bayeshiv.graph.priors import _SIGNATURES
from bayeshiv.resampling.importance import Reweighting, Unreliable, log_density

DRAWS = 4000
VALUES = {"mu": 0.7, "sigma": 0.4, "nu": 4, "alpha": 2.5, "beta": 1.5, "lower": 0.2, "upper": 0.8}


def normal(mu, sigma):
    return Prior("Normal", mu=mu, sigma=sigma)


def evenly(distribution):
    return distribution.ppf((np.random.default_rng(0).permutation(DRAWS) + 0.5) / DRAWS)


def reweighted(x, old, new, strata=None):
    return x[Reweighting({"x": old}, {"x": new}, (), DRAWS).positions({"x": x}, strata)]


@pytest.mark.parametrize(
    ("family", "signature"),
    [(name, each) for name, listed in _SIGNATURES.items() for each in listed if name != "LKJ"],
)
def test_each_density_is_pymcs_up_to_a_constant(family, signature):
    arguments = {name: VALUES.get(name, 1.3) for name in signature.replace("*", "").split()}
    x = np.array([-0.1, 0.1, 0.3, 0.5, 0.7, 0.9, 2.0])
    theirs = pm.logp(getattr(pm, family).dist(**arguments), x).eval(mode="FAST_COMPILE")
    ours, inside = log_density(Prior(family, **arguments), x), np.isfinite(theirs)
    assert (np.isfinite(ours) == inside).all()
    assert np.ptp(ours[inside] - theirs[inside]) < 1e-6


@pytest.mark.parametrize(("mu", "sigma"), [(0, 0.5), (0, 2), (2, 0.3)])
def test_a_normal_mean_has_its_closed_form(mu, sigma):
    def posterior(mu, sigma, observed=1.0, se=0.3):
        precision = sigma**-2 + se**-2
        return stats.norm((mu / sigma**2 + observed / se**2) / precision, precision**-0.5)

    x, wanted = evenly(posterior(0, 1)), posterior(mu, sigma)
    found = reweighted(x, normal(0, 1), normal(mu, sigma))
    assert (found.mean(), found.std()) == pytest.approx((wanted.mean(), wanted.std()), rel=0.02)


def test_a_positive_parameter_needs_no_jacobian():
    # A Poisson rate after 12 events in 5 units of time.
    old, new = Prior("Gamma", alpha=2, beta=1), Prior("Gamma", alpha=8, beta=4)
    found = reweighted(evenly(stats.gamma(14, scale=1 / 6)), old, new)
    assert (found.mean(), found.var()) == pytest.approx((20 / 9, 20 / 81), rel=0.03)


def test_lkj_gives_each_correlation_its_known_variance():
    stage = Stage("s", curves.trend, ("a", "b", "c"), "sigma", "full")
    # Uniform over correlation matrices, which is LKJ(1).
    r = np.random.default_rng(1).uniform(-1, 1, (3, 40_000))
    r = r[:, 1 + 2 * r.prod(axis=0) - (r**2).sum(axis=0) > 0]
    values = dict(zip(["corr_a_b", "corr_a_c", "corr_b_c"], r, strict=True))
    old, new = ({"corr_s": Prior("LKJ", eta=eta)} for eta in (1, 3))
    taken = r[:, Reweighting(old, new, [stage], r.shape[1]).positions(values)]
    assert taken.var(axis=1) == pytest.approx(1 / (2 * 3 + 2), rel=0.04)


def test_imputations_keep_their_shares_and_places():
    strata = np.arange(DRAWS) % 2
    x = evenly(stats.norm(0, 0.1)) + 2 * strata
    found = reweighted(x, normal(0, 2), normal(0, 1), strata)
    assert ((found > 1) == strata).all()
    # The second's mean moves by its variance times the log ratio's slope.
    assert (found - x)[strata == 1].mean() == pytest.approx(-0.01 * 0.75 * 2, abs=0.004)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (normal(0, 1), normal(0, 2)),
        (normal(0, 1), normal(0, 0.005)),
        (normal(0, 1), Prior("Uniform", lower=10, upper=11)),
        (Prior("Uniform", lower=-5, upper=5), Prior("Uniform", lower=-6, upper=6)),
    ],
)
def test_draws_cannot_stand_in_for_a_posterior_that_lies_elsewhere(old, new):
    with pytest.raises(Unreliable):
        reweighted(evenly(stats.norm()), old, new)
