"""Files that earlier versions wrote. They are never made again: a new format adds new files.

Each is a short run on a few simulated subjects, and the numbers are what its own version gave.
"""

import gzip
import json
from pathlib import Path

import pytest

import bayeshiv as bh

SAVED = Path(__file__).parent / "saved"
# Rows predicted and the means of their estimates and bounds; parameters and the sum of their sizes.
FORMAT_1 = {
    "decay": (108, [3.484561, 2.763929, 4.140525], 10, 22.36311),
    "rebound": (170, [0.9731638, -2.924648, 3.03891], 24, 70.54678),
    "joint": (230, [2.562251, 2.125195, 2.931857], 28, 59.28584),
    "quantile": (1906, [22.32177, 21.10365, 23.53989], 10, 74.06677),
    "risk": (300, [0.03370825, 0.01188305, 0.0925653], 4, 2.337351),
    "triage": (302, [318.4432, 185.755, 493.3008], 14, 25.9543),
}


@pytest.mark.filterwarnings("ignore::bayeshiv.errors.ConvergenceWarning")
@pytest.mark.parametrize("name", FORMAT_1)
def test_a_fit_in_format_1_loads_whole_and_predicts_what_it_did(name, tmp_path):
    path = tmp_path / "fit.nc"
    path.write_bytes(gzip.decompress((SAVED / f"{name}-format-1.nc.gz").read_bytes()))
    fit, (rows, means, parameters, size) = bh.load(path), FORMAT_1[name]
    predicted, summary = fit.predict(seed=1), fit.summary()
    assert (len(predicted), len(summary)) == (rows, parameters)
    assert list(predicted[["estimate", "lower", "upper"]].mean()) == pytest.approx(means, rel=1e-5)
    assert summary["estimate"].abs().sum() == pytest.approx(size, rel=1e-5)
    assert "NOT CONVERGED" in repr(fit)
    assert fit.cohort.simulated
    assert fit.derived()["estimate"].notna().all()
    assert fit.priors["default"].all()


@pytest.mark.filterwarnings("ignore::bayeshiv.errors.ConvergenceWarning")
def test_exports_in_format_1_predict_what_their_fits_did():
    rule, risk = (bh.load(SAVED / f"{name}-export-1.json") for name in ("triage", "risk"))
    assert rule.predict(bh.datasets.simulated_triage(subjects=60))["test"].sum() == 137
    risks = risk.predict(bh.datasets.simulated_failure(subjects=300)).query("imputed == 0")
    assert risks["estimate"].mean() == pytest.approx(0.03385252)


def test_an_export_that_an_editor_indented_is_the_same(tmp_path):
    original, copy = SAVED / "triage-export-1.json", tmp_path / "rule.json"
    copy.write_text(json.dumps(json.loads(original.read_bytes()), indent=4), "utf-8-sig")
    assert bh.load(copy).numbers == bh.load(original).numbers
