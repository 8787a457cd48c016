from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import bayeshiv as bh
from bayeshiv.analysis import read_analysis
from bayeshiv.catalogue import FAMILIES
from bayeshiv.cli import NOT_CONVERGED, app

pytestmark = pytest.mark.slow


# The tests of the commands run decay and rebound at full length.
@pytest.mark.parametrize("name", sorted(FAMILIES.keys() - {"viral-decay", "viral-rebound"}))
def test_each_file_runs_unedited(name, brief):
    def run(*arguments):
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    assert run("new", name).exit_code == 0
    # The fits are too short to converge. Refits under the file's other priors would double CI's
    # time here, so those are only resolved; tests/workflow refits every model.
    result = run("run", f"{name}.toml", "--out", "results", "--no-sensitivity")
    assert result.exit_code == NOT_CONVERGED, result.output
    assert "could not be computed" not in result.output
    fit = bh.load("results/fit.nc")
    for model in read_analysis(f"{name}.toml").alternatives.values():
        assert not model.prior_table(fit.cohort)["default"].all()
    assert len(pd.read_csv("results/summary.csv")) == len(fit.reported())
    assert fit.model.title in Path("results/report.html").read_text("utf-8")
