"""Hard but valid data gets a quick refusal, or a result that says what it rests on."""

import html
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayeshiv as bh

from .hard_cohorts import MODELS, first, hard, study

CURVES = ["decay", "rebound", "joint"]
FORMULAS = [*CURVES, "quantile", "risk"]
QUIET = {"seed": 1, "progress": False, "workers": 1}
SHORT = QUIET | {"chains": 2, "draws": 100, "ess": 10}

# Runs this short are never called converged.
pytestmark = pytest.mark.filterwarnings("ignore::bayeshiv.ConvergenceWarning")


def table(cases):
    """A row for each case and model, from the outcome of each group of models."""
    return [
        pytest.param(name, case, outcome, id=f"{name}, {case}")
        for case, groups in cases.items()
        for names, outcome in groups
        for name in names.split()
    ]


def words(names):
    return " ".join(names)


TOO_FEW = [
    ("quantile", "takes 5 of them"),
    ("risk", "nobody failed"),
    ("triage", "needs 5 patients"),
]
REFUSED = {
    "one subject": [*TOO_FEW, ("rebound", "1 subjects have data for both")],
    "two subjects": TOO_FEW,
    "one visit each": [("joint quantile", "No subject has two"), ("triage", "needs 5 patients")],
    "only baselines": [
        ("decay rebound", "all its values are from one time"),
        ("joint", "counted only at time 0"),
        ("quantile", "time is the same for every subject"),
        ("triage", "Of 0 visits after time 0"),
    ],
    "all censored": [
        (words(CURVES), "every value is censored"),
        ("quantile", "under 3 distinct measured values"),
    ],
    "a censored group": [("quantile", r"only censored values, so nothing decides group\[B\]")],
    "a nearly censored group": [("quantile", "All but one of the values in one group")],
    "a constant response": [
        (words(CURVES), "all its values are equal"),
        ("quantile", "under 3 distinct measured values"),
        ("triage", "1 different values"),
    ],
    "no response": [
        ("decay rebound joint", "The cohort has no viral load"),
        ("quantile risk", "The cohort has no column"),
        ("triage", "0 have a CD4 count"),
    ],
    "no events": [("risk", "nobody failed")],
    "all events": [("risk", "everybody failed")],
    "a constant covariate": [(words(FORMULAS), "group is the same for every subject")],
    "collinear covariates": [(words(FORMULAS), r"twin\[B\].* collinear")],
    "an empty window": [(words([*CURVES, "quantile", "triage"]), "No row .* is left")],
    "a DataFrame": [(words(MODELS), r"not a DataFrame\. .*bh.Cohort\(table")],
}


@pytest.mark.parametrize(("name", "case", "message"), table(REFUSED))
def test_what_nothing_can_be_learned_from_is_refused_before_any_work(
    name, case, message, monkeypatch
):
    model, cohort = hard(name, case)
    for method in ("_sample", "_maximise"):
        monkeypatch.setattr(type(model), method, lambda *_, **__: pytest.fail("It went to work."))
    for estimate in (model.fit, model.reference):
        with pytest.raises(bh.DataError, match=message):
            estimate(cohort())


FEW = "Fewer than 5 subjects have decay data"
# The priors make these fits proper, and maximum likelihood has none.
LEFT_TO_THE_PRIORS = {
    "one subject": [("decay joint", FEW)],
    "two subjects": [(words(CURVES), FEW)],
    "one visit each": [("decay rebound", "No subject has two decay values")],
    "two times": [(words(CURVES), "The decay curve has 4 parameters and measured values at")],
    "a censored group": [
        ("decay", "One group has only censored decay values"),
        ("rebound", "One group has only censored rebound values"),
    ],
    "a group with no events": [("joint", "One group has no deaths")],
}


@pytest.mark.parametrize(("name", "case", "cause"), table(LEFT_TO_THE_PRIORS))
def test_what_only_priors_decide_is_noted_and_has_no_reference(name, case, cause):
    model, cohort = hard(name, case)
    (note,) = (note for note in model.design(cohort()).notes if note.startswith(cause))
    assert ", so the priors decide " in note
    with pytest.raises(bh.DataError, match=r"has no answer.*so nothing decides"):
        model.reference(cohort())


@pytest.mark.parametrize("name", MODELS)
def test_ordinary_data_gets_no_such_note(name):
    notes = " ".join(study(name).model.design(study(name).cohort()).notes)
    assert "priors decide" not in notes
    assert "single subject" not in notes


def finite(table):
    return len(table) and np.isfinite(table[["estimate", "lower", "upper"]]).all(axis=None)


NOTED = {
    "one subject": [("decay", "The data add little to the priors of")],
    "one visit each": [("decay rebound", "priors decide what is sigma and what is an SD")],
    "two times": [("triage", "Dropped, since these visits cannot identify them")],
    "a censored group": [("decay", "priors decide lambda1~group[B]")],
    "a group of one": [
        ("decay", "A coefficient of lambda1 rests on a single subject"),
        ("risk", "The data add little to the priors of group[B]"),
    ],
    "a group with no events": [
        ("joint", "priors decide hazard~group[B]"),
        ("risk", "priors decide the size of group[B]"),
    ],
    "no events": [("triage", "Everyone is tested, because 0 low counts")],
    "all events": [("triage", "")],
}
REPORTED = {("decay", "a censored group"), ("risk", "a group with no events")}


@pytest.mark.parametrize(("name", "case", "note"), table(NOTED))
def test_a_fit_of_hard_data_says_so_and_every_step_works(name, case, note, tmp_path):
    model, cohort = hard(name, case, plain=name == "rebound")
    fit = model.fit(cohort(), **SHORT)
    assert note in repr(fit)
    assert finite(fit.summary())
    # A time may be infinite, for a curve that never gets there.
    assert fit.derived()[["estimate", "lower", "upper"]].notna().all(axis=None)
    predicted = fit.predict()
    assert finite(predicted[predicted["time"] > 0] if name == "triage" else predicted)
    if (name, case) in REPORTED:
        bh.report(fit, tmp_path / "report.html")
        page = html.unescape((tmp_path / "report.html").read_text())
        # Beside the findings, and again with the data.
        assert page.count(note) == 2
    else:
        for check in (bh.predictive_check, bh.residual_check):
            assert "nan" not in check(fit).sentence.lower().split()


@pytest.mark.parametrize("case", ["a group of one", "a group with no events"])
def test_a_separated_reference_says_so_and_agrees_with_nothing(case):
    model, cohort = hard("risk", case)
    reference = model.reference(cohort(), bootstrap=3, **QUIET)
    with pytest.warns(bh.ConvergenceWarning, match="NOT RELIABLE.*separates those who failed"):
        reference.summary()
    check = bh.compare(model.fit(cohort(), **SHORT), reference)
    assert not check.passed
    assert "the reference has not converged" in check.sentence


def test_one_visit_each_gives_a_quantile_regression_without_subject_effects():
    cohort = hard("quantile", "one visit each")[1]()
    model = bh.AdditiveQuantile("log10_viral_load ~ time + group")
    summary = model.fit(cohort, **SHORT).summary()
    assert summary["supported"].all()
    # The groups were dealt out in turn, and viral load falls on treatment.
    assert summary.loc["group[B]", "lower"] < 0 < summary.loc["group[B]", "upper"]
    assert summary.loc["time", "estimate"] < 0


def test_a_group_of_one_gets_an_interval_as_wide_as_subjects_differ():
    model, cohort = hard("quantile", "a group of one")
    summary = model.fit(cohort(), **SHORT).summary()
    assert summary.loc["group[B]", "se"] > summary.loc["sd_Intercept", "estimate"]


@pytest.mark.parametrize(
    ("case", "note", "hazard"),
    [("no events", "fitted without the hazard", False), ("all events", "Deaths: 60,", True)],
)
def test_a_joint_model_has_a_hazard_only_if_someone_died(case, note, hazard):
    model, cohort = hard("joint", case)
    assert note in " ".join(model.design(cohort()).notes)
    assert ("hazard~group[B]" in model.parameter_table(cohort()).index) == hazard


@pytest.mark.parametrize("marker", [lambda _: 30.0, lambda t: 2 * t["wbc"]])
def test_triage_drops_a_constant_or_collinear_marker_and_says_so(marker):
    changed = study("triage").each(lambda t: t.assign(lymphocytes=marker), visits_only=True)
    design = changed.model.design(changed.cohort())
    assert "wbc" in design.names
    assert "lymphocytes" not in design.names
    assert "cannot identify them: lymphocytes" in design.notes[-1]


def test_only_a_parameter_that_echoes_its_prior_is_named():
    usual = study("decay")
    echoed = usual.model.with_priors({"P1": bh.Prior("Normal", mu=11.7, sigma=0.05)})
    assert not usual.model.fit(usual.cohort(), **SHORT).notes
    (note,) = echoed.fit(usual.cohort(), **SHORT).notes
    assert note.startswith("The data add little to the priors of P1: ")


# New subjects, and columns that are not what the model takes them for.


@pytest.mark.parametrize("name", FORMULAS)
def test_an_unseen_level_is_refused_with_the_column_the_subjects_and_the_remedy(name):
    usual = study(name)
    fit = usual.model.fit(usual.cohort(), **SHORT)
    new = first(usual, 3).assign(group=["A", "B", "C"])
    subject = new.subjects["subject"].iloc[2]
    message = rf"Subject '{subject}' \(\d+ rows?\): group has the level 'C'.* knows A, B\. Recode"
    with pytest.raises(bh.DataError, match=message):
        fit.predict(new.cohort())
    with pytest.raises(bh.DataError, match="not a DataFrame"):
        fit.predict(new.subjects)


def test_triage_predicts_at_a_new_site_since_the_site_is_no_predictor():
    usual = study("triage")
    fit = usual.model.fit(usual.cohort(), **SHORT)
    elsewhere = fit.predict(usual.assign(group="C").cohort())
    pd.testing.assert_frame_equal(elsewhere, fit.predict(usual.cohort()))
    with pytest.raises(bh.DataError, match="not a DataFrame"):
        fit.predict(usual.tables["visits"])


@pytest.mark.parametrize("name", [*CURVES, "risk", "triage"])
def test_a_subjects_column_that_varies_is_refused(name):
    usual = study(name)
    planned = usual.subjects[["subject"]].merge(pd.DataFrame({"time": [0, 1]}), how="cross")
    visits = usual.tables.get("visits", planned)
    group = visits["subject"].map(usual.subjects.set_index("subject")["group"])
    tables = {"visits": visits.assign(group=group.mask(visits.index == 1, "B"))}
    tables |= {"subjects": usual.subjects.drop(columns="group")}
    changed = replace(usual, tables=usual.tables | tables)
    cohort = changed.cohort(**{} if usual.time_unit else {"time_unit": "day"})
    subject = visits["subject"].iloc[1]
    with pytest.raises(bh.DataError, match=f"Subject '{subject}': column 'group' varies within"):
        usual.model.fit(cohort)


def test_a_blank_is_filled_from_other_visits_only_in_a_column_that_describes_subjects():
    rng = np.random.default_rng(1)
    visits = pd.DataFrame({"subject": np.repeat(range(20), 5), "time": np.tile(range(5), 20)})
    visits = visits.assign(wbc=rng.normal(5, 1, 100), y=rng.normal(size=100))
    visits["age"] = (30 + visits["subject"]).where(visits["time"] == 0)
    model = bh.AdditiveQuantile("y ~ wbc + age + (1 | subject)")
    fit = model.fit(bh.Cohort(visits, time_unit="day"), **SHORT)

    def predicted(**columns):
        rows = {"subject": "new", "time": [0, 1, 2], "age": [35, None, None], **columns}
        return fit.predict(bh.Cohort(pd.DataFrame(rows), time_unit="day"))

    gaps = predicted(wbc=[5.5, None, 5.5])
    assert gaps["estimate"].notna().tolist() == [True, False, True]
    assert gaps["basis"].iloc[1] == "a covariate is missing"
    # One result must not count as three.
    one = predicted(wbc=5.5, y=[3, None, None])
    three = predicted(wbc=5.5, y=3)
    assert (one["estimate"] < three["estimate"]).all()


def test_an_outcome_of_value_labels_points_to_use_codes():
    usual = study("risk")
    labelled = usual.assign(failed=np.where(usual.subjects["failed"], "Failure", "Suppressed"))
    with pytest.raises(bh.DataError, match=r'not yes or no.*use_codes=\["failed"\]'):
        usual.model.fit(labelled.cohort())


def test_sixty_predictors_with_long_names_are_within_the_limits():
    rng = np.random.default_rng(1)
    names = [f"laboratory_value_at_the_start_of_treatment_{k}" for k in range(60)]
    subjects = pd.DataFrame(rng.normal(size=(2000, 60)), columns=names)
    subjects["failed"] = rng.random(2000) < 1 / (1 + np.exp(-subjects[names[0]]))
    model = bh.FailureRisk("failed ~ " + " + ".join(names))
    cohort = bh.Cohort(subjects=subjects.assign(subject=range(2000)))
    summary = model.reference(cohort, bootstrap=0, **QUIET).summary()
    assert len(summary) == 61
    assert summary.loc[names[0], "lower"] < 1 < summary.loc[names[0], "upper"]
