import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import bayeshiv as bh

INTERVAL = ["estimate", "lower", "upper"]


def numbers_in(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return {number for item in items for number in numbers_in(item)}
    return {value} if isinstance(value, float) else set()


@pytest.mark.parametrize("name", ["terms", "index"])
def test_a_loaded_export_predicts_as_the_fit_does(risk_fit, patients, name, tmp_path):
    fit, whole = risk_fit(name), bh.Cohort(subjects=patients.dropna())
    bh.export(fit, tmp_path / "e.json")
    loaded = bh.load(tmp_path / "e.json")
    assert loaded.model == fit.model
    ours, theirs = loaded.predict(whole), fit.predict(whole)
    pd.testing.assert_frame_equal(ours.iloc[:, :-1], theirs.iloc[:, :-1], check_exact=True)
    assert (ours["extrapolated"] <= theirs["extrapolated"]).all()


@pytest.mark.parametrize("name", ["terms", "index"])
def test_gaps_are_imputed_as_well_without_the_patients(risk_fit, patients, name):
    fit, table = risk_fit(name), patients.dropna().iloc[:600]
    truth = fit.predict(bh.Cohort(subjects=table))["estimate"]
    gaps = bh.Cohort(subjects=table.assign(cd4=np.nan, hb=np.nan, adherence=np.nan))
    ours, theirs = bh.export(fit).predict(gaps), fit.predict(gaps)
    errors = [(logit(x["estimate"]) - logit(truth)).std() for x in (ours, theirs)]
    assert errors[0] < 1.05 * errors[1]
    assert ours["estimate"].mean() == pytest.approx(theirs["estimate"].mean(), rel=0.05)
    assert ((ours["lower"] < truth) & (truth < ours["upper"])).mean() > 0.92


def test_no_number_in_it_is_a_patients_own(patients, tmp_path):
    # Every value is made unique, and short enough that rounding would not hide it.
    rng, table = np.random.default_rng(1), patients.iloc[:900]
    own = 100.1 + rng.permutation(900)
    own[0] = 4321.0
    table = table.assign(marker=own)
    model = bh.FailureRisk("failed ~ marker + sex", cutoffs=True)
    bh.export(model.fit(bh.Cohort(subjects=table), seed=1, progress=False), tmp_path / "e.json")
    text = (tmp_path / "e.json").read_text("utf-8")
    rule = json.loads(text)["numbers"]
    margin = rule["predictors"]["margins"][0]
    assert "MRN" not in text
    assert min(margin["shares"]) * 900 >= 5
    # A mean of many can fall on someone's value by chance, but never on an extreme.
    assert not {own.min(), own.max()} & set(margin.pop("values"))
    assert not numbers_in(rule) & set(own)


def test_a_rare_level_is_refused_unless_it_is_allowed(patients):
    table = patients.assign(route=["surgeon"] * 2 + list(patients["route"][2:]))
    fit = bh.FailureRisk("failed ~ route").fit(bh.Cohort(subjects=table), seed=1, progress=False)
    with pytest.raises(bh.DataError, match=r"Only 2 .* 'surgeon' of route.*fewest=2"):
        bh.export(fit)
    assert "surgeon" in bh.export(fit, fewest=2).numbers["learned"]["levels"]["route"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:9], "damaged"),
        (lambda text: text[:-2], "damaged"),
        (lambda text: text.replace('"mean": [', '"mean": [1, '), "damaged"),
        (lambda text: text.replace('export": 1', 'export": 2'), "format 2, from a newer"),
        (lambda text: '{"other": 1}', "not a fit"),
    ],
)
def test_a_damaged_newer_or_foreign_export_is_refused(risk_fit, tmp_path, change, message):
    bh.export(risk_fit("index"), path := tmp_path / "e.json")
    path.write_text(change(path.read_text("utf-8")), "utf-8")
    with pytest.raises(bh.DataError, match=message):
        bh.load(path)


def test_the_commands_export_predict_and_write_calculators(risk_fit, patients, command, tmp_path):
    fit, table = risk_fit("index"), patients.dropna().iloc[:50]
    fit.save("fit.nc")
    table.drop(columns="failed").to_csv("new.csv", index=False)
    command("export fit.nc --out e.json")
    command("export fit.nc --out e.json", status=1)
    assert "triage" in command("predict e.json new.csv --out p.csv --capacity 5", status=1)
    command("predict e.json new.csv --out p.csv")
    expected = fit.predict(bh.Cohort(subjects=table))
    np.testing.assert_allclose(pd.read_csv("p.csv")[INTERVAL], expected[INTERVAL])
    for source in ("fit.nc", "e.json", "published"):
        command(f"calculator {source} --out {source}.html")
    pages = [(tmp_path / f"{x}.html").read_text("utf-8") for x in ("fit.nc", "e.json", "published")]
    assert pages[0] == pages[1]
    assert "of 47 points" in pages[2]
