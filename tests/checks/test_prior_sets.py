import numpy as np
import pytest

from bayeshiv import Prior
from bayeshiv.checks.prior_sets import heavy_tailed, scaled
from bayeshiv.graph.priors import _SIGNATURES
from bayeshiv.resampling.importance import log_density

X = np.linspace(0.1, 0.9, 5)


@pytest.mark.parametrize("factor", [0.5, 2])
@pytest.mark.parametrize(
    ("prior", "jacobian"),
    [
        (Prior("Normal", mu=1, sigma=2), 1),
        (Prior("HalfNormal", sigma=2), 1),
        (Prior("TruncatedNormal", mu=1, sigma=2, lower=0), 1),
        (Prior("LogNormal", mu=-1, sigma=2), X),
        (Prior("Gamma", alpha=3, beta=2), X),
        (Prior("Gamma", mu=3, sigma=2), X),
        (Prior("InverseGamma", alpha=3, beta=2), X),
        (Prior("Beta", alpha=3, beta=2), X * (1 - X)),
    ],
    ids=lambda x: str(x) if isinstance(x, Prior) else "",
)
def test_scaling_is_power_scaling_on_the_unbounded_scale(prior, jacobian, factor):
    before, after = (log_density(x, X) + np.log(jacobian) for x in (prior, scaled(prior, factor)))
    assert np.ptp(after - before / factor**2) < 1e-9


@pytest.mark.parametrize(
    ("family", "signature"), [(name, x) for name, listed in _SIGNATURES.items() for x in listed]
)
def test_every_prior_can_be_widened_in_its_own_form(family, signature):
    names = signature.replace("*", "").split()
    prior = Prior(family, **{name: {"lower": 0, "upper": 9}.get(name, 2) for name in names})
    wider = scaled(prior, 2)
    assert wider != prior
    assert (wider.distribution, [*wider.arguments]) == (family, names)
    assert wider.positive == heavy_tailed(prior).positive == prior.positive


def test_heavy_tails_keep_the_centre_and_scale():
    student = Prior("StudentT", nu=3, mu=1, sigma=2)
    assert heavy_tailed(Prior("Normal", mu=1, sigma=2)) == heavy_tailed(student) == student
    assert heavy_tailed(Prior("HalfNormal", sigma=2)) == Prior("HalfStudentT", nu=3, sigma=2)
