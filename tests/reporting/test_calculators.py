import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr

import bayeshiv as bh
from bayeshiv.families.risk.measures import MEASURES
from bayeshiv.names import level_name
from bayeshiv.results import tracing
from bayeshiv.results.form import Answer, Field, Form

PATIENT = {"art_delay_months": "1", "adherence": "0.7", "cd4": "250", "wbc": "6", "plt": "220"}
PATIENT |= {"hb": "145", "tc": "4,5", "fbg": "5.2", "alt": "25"}
FLAGS = {"discontinued": "No", "side_effects": "No"}


def typed(table):
    text = table.map(level_name)
    return text.assign(side_effects=text["side_effects"].map({"0": "No (0)", "1": "Yes (1)"}))


def test_the_published_score_matches_python_on_1000_patients_in_every_unit(opened, entered):
    rng, page = np.random.default_rng(1), opened(bh.published_failure_score)
    for turn in range(4):
        units = {name: [*x.units][turn % len(x.units)] for name, x in MEASURES.items()}
        table = pd.DataFrame({name: rng.integers(2, size=250) for name in FLAGS})
        for name, x in MEASURES.items():
            edges = {"art_delay_months": 2.2, "adherence": 0.8, "cd4": 324}
            values = rng.uniform(*x.usual, 250).round(2)
            values[: 25 * (name in edges)] = edges.get(name)
            table[name] = rng.permutation(values) / x.units[units[name]]
        expected = bh.published_failure_score(table, units)
        rows = [
            {name: [repr(row[name]), units[name]] for name in MEASURES}
            | {name: ["No", "Yes"][row[name]] for name in FLAGS}
            for row in table.to_dict("records")
        ]
        found = entered(page, rows)
        assert set(expected["high_risk"]) == {True, False}
        for name in expected:
            assert list(found[name].str[0]) == list(expected[name].astype(float))


@pytest.mark.parametrize("name", ["terms", "index"])
def test_a_risk_fit_matches_python_on_1000_patients(opened, entered, risk_fit, patients, name):
    fit = risk_fit(name)
    table = patients.dropna().iloc[:1000]
    expected = fit.predict(bh.Cohort(subjects=table))
    found = entered(opened(fit), typed(table).to_dict("records"))
    assert len(found) == 1000
    numbers = np.array(found["estimate"].tolist())
    np.testing.assert_allclose(numbers[:, 0], expected["estimate"], rtol=1e-10)
    # Python works out the interval in single precision.
    np.testing.assert_allclose(numbers[:, 1:], expected[["lower", "upper"]], rtol=1e-4)


def test_by_hand_an_answer_appears_and_leaves_when_an_entry_changes(opened):
    page = opened(bh.published_failure_score)
    for name, text in PATIENT.items():
        page.fill(f"[data-field={name}]", text)
    for name, text in FLAGS.items():
        page.select_option(f"[data-field={name}]", label=text)
    page.get_by_role("button", name="Calculate").click()
    assert page.locator("output").all_inner_texts() == ["High risk", "17 of 47 points", "5.43"]
    assert "research use" in page.inner_text("#answers")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert not page.is_visible("#no-script")
    page.get_by_label("Unit of Haemoglobin").select_option("g/dL")
    assert not page.is_visible("#answers")


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("hb", "14.5", "Expected 25 to 250 g/L. Is it in g/dL?"),
        ("tc", "180", "Is it in mg/dL?"),
        ("plt", "220000", "Is it in cells/µL?"),
        ("cd4", "0.35", "Is it in 10^9/L?"),
        ("adherence", "85", "Is it in %?"),
        ("adherence", ["0.85", "%"], "Is it in share?"),
        ("cd4", "-1", "implausible"),
        ("cd4", "1e999", "implausible"),
        ("cd4", "1,200", "comma"),
        ("cd4", "0x10", "Enter a number"),
        ("cd4", " ", "needed"),
        ("discontinued", "Choose", "needed"),
    ],
)
def test_an_implausible_entry_gets_a_reason_and_no_answer(opened, entered, name, text, said):
    found = entered(opened(bh.published_failure_score), [PATIENT | FLAGS | {name: text}])
    assert list(found) == ["said"]
    assert said in found["said"][0]


def test_a_fit_refuses_other_units_and_flags_extrapolation(opened, entered, risk_fit, patients):
    usual = typed(patients.dropna()).iloc[0].to_dict()
    changes = [{"hb": "14.5"}, {"adherence": "85"}, {"age": "300"}, {"bmi": "41"}, {"age": "0"}]
    page = opened(risk_fit("terms"), labels={"bmi": "BMI"}, limits={"age": (0, 110)})
    found = entered(page, [usual | change for change in changes])
    assert list(found["estimate"].notna()) == [False, False, False, True, False]
    reasons = ["g/dL", "in %", "0 to 110", "BMI lies outside the range", "no value of log(age)"]
    assert all(reason in said for reason, said in zip(reasons, found["said"], strict=True))


def test_it_says_when_the_fit_is_simulated_or_has_not_converged(opened, risk_fit):
    sound = bh.export(risk_fit("index"))
    assert not re.search("simulated|CONVERGED", opened(sound).inner_text("body"))
    text = opened(replace(sound, simulated=True, converged=False)).inner_text("body")
    assert all(words in text for words in ("simulated data", "NOT CONVERGED", "research use"))


def test_users_text_stays_text_and_nobody_is_named(opened, entered, patients):
    odd = "</script><script>alert(1)</script>"
    table = patients.rename(columns={"sex": "<b>=1+1"}).replace({"female": odd})
    fit = bh.FailureRisk("failed ~ `<b>=1+1`").fit(
        bh.Cohort(subjects=table), seed=1, progress=False
    )
    page = opened(fit, title=odd)
    assert page.inner_text("h1") == odd
    assert page.inner_text("label") == "<b>=1+1"
    risk = fit.predict()["estimate"][table["<b>=1+1"] == odd].iloc[0]
    assert entered(page, [{"<b>=1+1": odd}])["estimate"][0][0] == pytest.approx(risk)
    assert "MRN" not in page.content()


def test_the_page_knows_every_operation_as_numpy_does(opened, entered, monkeypatch):
    functions = {"expit": expit, "ndtr": ndtr}
    named = tracing.OPERATIONS - {"where", "quantile"}
    functions |= {name: getattr(np, name) for name in named - functions.keys()}

    def applied(name, x, y):
        logical = name in ("bitwise_and", "bitwise_or", "invert")
        return functions[name](*([x > 1, y > 1] if logical else [x, y])[: functions[name].nin])

    answers = [Answer(name, name, applied(name, *map(tracing.entry, "xy"))) for name in functions]
    form = Form("All", [Field(name, name, -9, 9) for name in "xy"], answers)
    monkeypatch.setattr("bayeshiv.reporting.calculators.published_form", lambda: form)
    x, y = np.array([[0.5, 1.5, 2.5, 7.9, 8.5, 0.01], [-2, 1.5, 3, 0.2, 8.6, 4]])
    rows = [{"x": str(a), "y": str(b)} for a, b in zip(x, y, strict=True)]
    found = entered(opened(bh.published_failure_score), rows)
    for name in functions:
        np.testing.assert_allclose(found[name].str[0], 1.0 * applied(name, x, y), rtol=1e-13)


def test_what_has_no_calculator_is_refused(risk_fit, tmp_path):
    fit, path = risk_fit("index"), tmp_path / "c.html"
    with pytest.raises(bh.DataError, match=r"result of model\.fit"):
        bh.calculator(fit.model, path)
    with pytest.raises(bh.DataError, match="Did you mean 'age'"):
        bh.calculator(fit, path, labels={"ages": "Age"})
    with pytest.raises(bh.DataError, match="The most age"):
        bh.calculator(fit, path, limits={"age": (90, 15)})
    assert not path.exists()
