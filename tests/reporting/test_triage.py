"""A triage rule away from its fit: as an export, a calculator and a laboratory's worklist."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import bayeshiv as bh
from bayeshiv.families.triage.form import EARLIER

MARKERS = ["wbc", "lymphocytes"]
MODELS = {
    "usual": bh.CD4Triage(MARKERS),
    "paper": bh.CD4Triage(MARKERS, scale="raw", rule="paper", update=False, threshold=350),
    "no markers": bh.CD4Triage(scale="log"),
}
PATIENT = {"baseline_cd4": "300", "baseline_wbc": "5", "baseline_lymphocytes": "30"}
PATIENT |= {"time": "9", "wbc": "6", "lymphocytes": "35"}


@cache
def fitted(name, subjects=500):
    cohort = bh.datasets.simulated_triage(subjects=subjects)
    return MODELS[name].fit(cohort, seed=1, progress=False)


def cohort_of(table):
    return bh.Cohort(table, time_unit="month", cd4="cd4")


@pytest.fixture(scope="module")
def clinic():
    """1,000 patients up to today's visit, with a few earlier results and some gaps in those."""
    table = bh.datasets.simulated_triage(subjects=1000, seed=2).visits
    rng, first = np.random.default_rng(1), table["time"] == 0
    today = ~table["subject"].duplicated(keep="last")
    turn = table.groupby("subject").cumcount()
    table = table[first | today | ((turn <= EARLIER) & (rng.random(len(table)) < 0.6))]
    gaps = ~first & ~today & (rng.random(len(first)) < 0.2)
    return table.assign(cd4=table["cd4"].mask(today), wbc=table["wbc"].mask(gaps))


def as_entries(visits):
    first, *earlier, today = visits[["time", "cd4", *MARKERS]].to_dict("records")
    entries = {f"baseline_{name}": x for name, x in first.items()} | today
    for k, visit in enumerate(earlier, 1):
        entries |= {f"{name} {k}": x for name, x in visit.items()}
    return {name: repr(x) for name, x in entries.items() if not np.isnan(x)}


@pytest.mark.parametrize("name", MODELS)
def test_the_calculator_matches_python_on_1000_patients(opened, entered, clinic, name):
    fit = fitted(name)
    expected = fit.predict(cohort_of(clinic)).drop_duplicates("subject", keep="last")
    found = entered(opened(fit), [as_entries(x) for _, x in clinic.groupby("subject")])
    assert 0.1 < expected["test"].mean() < 0.9
    assert list(found["test"].str[0]) == list(expected["test"])
    forecast = expected[["estimate", "lower", "upper"]]
    np.testing.assert_allclose(found["estimate"].tolist(), forecast, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(found["chance_low"].str[0], expected["chance_low"], atol=1e-12)


def test_it_refuses_other_units_and_half_entries_and_tests_beyond_its_range(opened, entered):
    changes = [{}, {"time": "30"}, {"wbc": "6000"}, {"lymphocytes": "0.35"}, {"time": "0"}]
    changes += [{"cd4 2": "250"}, {"cd4 1": "250", "time 1": "9"}]
    found = entered(opened(fitted("usual")), [PATIENT | change for change in changes])
    assert list(found["test"].dropna().str[0].items()) == [(0, 0), (1, 1)]
    reasons = ["", "outside the range", "cells/µL?", "implausible", "later", "result 2", "result 1"]
    assert all(reason in said for reason, said in zip(reasons, found["said"], strict=True))


def test_a_markers_label_holds_wherever_it_is_asked_for(opened):
    page = opened(fitted("usual"), labels={"lymphocytes": "Lymphocytes (%)"})
    assert page.get_by_label("Lymphocytes (%)").count() == 2 + EARLIER


def test_a_rule_that_tests_everyone_says_so(opened, entered):
    page = opened(fitted("usual", subjects=25))
    assert entered(page, [PATIENT])["test"][0] == [1]
    assert "Everyone is tested, because" in page.inner_text("#answers")


def test_a_loaded_export_gives_the_fits_worklist(clinic, tmp_path):
    fit, cohort = fitted("usual"), cohort_of(clinic)
    bh.export(fit, tmp_path / "e.json")
    lists = [
        x.worklist(cohort, capacity=300, audit=0.1) for x in (fit, bh.load(tmp_path / "e.json"))
    ]
    pd.testing.assert_frame_equal(*lists, check_exact=True)
    assert (tmp_path / "e.json").stat().st_size < 12_000
    assert "sim-" not in (tmp_path / "e.json").read_text("utf-8")


@pytest.mark.parametrize("keywords", [None, '{"time_unit": "month", "cd4": "cd4"}'])
def test_a_laboratorys_file_with_no_counts_becomes_a_worklist(command, keywords, tmp_path):
    fitted("usual").save(tmp_path / "fit.nc")
    if keywords:
        fit = bh.load(tmp_path / "fit.nc")
        fit.idata.attrs["data_keywords"] = keywords
        fit.save(tmp_path / "fit.nc")
    rows = [
        "well,300,5,30,9,6,35",
        "=1+1,40,3,15,2,3,14",
        "gap,300,5,30,9,,35",
        "lost,300,5,30,,6,35",
    ]
    (tmp_path / "lab.csv").write_text("\n".join([",".join(["subject", *PATIENT]), *rows]))
    command("export fit.nc --out e.json")
    assert "Test 3 of the 4 patients" in command("predict e.json lab.csv --out list.csv")
    table = pd.read_csv(tmp_path / "list.csv", index_col="subject")
    assert table["test"].to_dict() == {"well": False, "'=1+1": True, "gap": True, "lost": True}
    assert table.loc["lost", "reason"].startswith("left out")
    assert "Test 1 of the 4" in command("predict fit.nc lab.csv --out one.csv --capacity 1")
