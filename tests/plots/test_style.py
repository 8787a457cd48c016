from itertools import combinations

import numpy as np
import pytest
from matplotlib.colors import to_rgb

from bayeshiv.plots.style import COLOURS

# Machado, Oliveira and Fernandes (2009) at full severity, on linear RGB.
VISION = {
    "usual": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


def closest(colours, vision):
    """The least distance in CIELAB, where about 2 is just noticeable."""
    rgb = np.array([*map(to_rgb, colours)])
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = (linear @ np.transpose(VISION[vision])).clip(0, 1) @ XYZ.T / XYZ.sum(axis=1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).T
    lab = np.column_stack([116 * y, 500 * (x - y), 200 * (y - z)])
    return min(np.linalg.norm(a - b) for a, b in combinations(lab, 2))


@pytest.mark.parametrize("vision", VISION)
def test_the_colours_stay_apart_from_each_other_and_from_the_page(vision):
    assert closest([*COLOURS, "white"], vision) > 10


def test_the_measure_finds_a_red_and_green_that_merge():
    pair = "tab:red", "tab:green"
    assert closest(pair, "deuteranopia") < 10 < 100 < closest(pair, "usual")
