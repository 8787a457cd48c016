import numpy as np
import pandas as pd

from bayeshiv.plots import quantiles


def test_ticks_on_the_root_scale_read_as_counts():
    rows = pd.DataFrame({"x": np.arange(60.0), "value": np.linspace(8, 42, 60), "side": "measured"})
    figure = quantiles.observed({"Months": rows}, [0.5], "CD4 (cells/µL)", "", np.square)
    (axes,) = figure.axes
    labels = dict(
        zip(axes.get_yticks(), (x.get_text() for x in axes.get_yticklabels()), strict=True)
    )
    assert [labels[root] for root in (10, 20, 40)] == ["100", "400", "1,600"]
    assert axes.get_ylabel() == "CD4 (cells/µL)"
