from types import SimpleNamespace

import numpy as np
import pytest

from bayeshiv.design import curves
from bayeshiv.families.quantities import FALLS, RISES, crossed_by


@pytest.mark.parametrize(
    ("curve", "direction", "means", "sds"),
    [
        (curves.decay, FALLS, [9, 2, 4, 0], [4, 2, 2, 1]),
        (curves.rebound, RISES, [1, 0, 0, 1], [2, 1.5, 1, 1]),
    ],
)
def test_a_crossing_by_a_time_agrees_with_a_fine_grid(curve, direction, means, sds):
    """Wide enough for curves that start beyond the level, turn back, or never reach it."""
    own = [*np.random.default_rng(1).normal(means, sds, (3000, 4)).T]
    beyond = direction * (curve(np, np.linspace(0, 3, 1000)[:, None], *own) - 2)
    found = crossed_by(SimpleNamespace(curve=curve), own, 2, direction, 3)
    clear = np.abs(beyond.max(axis=0)) > 0.01
    assert ((beyond.max(axis=0) > 0) & (beyond[-1] < 0)).sum() > 100
    assert (found == (beyond.max(axis=0) > 0))[clear].all()
