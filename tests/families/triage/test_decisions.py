from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayeshiv as bh


def patient(triage, times, cd4, **options):
    columns = {"subject": "a", "time": times, "cd4": cd4, "wbc": 5.0, "lymphocytes": 32.0}
    columns |= options.pop("columns", {})
    return triage.fit.predict(triage.cohort(pd.DataFrame(columns), **options))


def test_the_miss_rate_and_the_intervals_hold_in_new_patients(triage):
    new, later = triage.new, triage.new["time"] > 0
    table = triage.fit.predict(triage.cohort(new.assign(cd4=new["cd4"].mask(later))))
    assert table.index.equals(new.index)
    assert table["test"][~later].all()
    table, cd4 = table[later], new["cd4"][later]
    assert 0.06 < 1 - table["test"][cd4 <= 200].mean() < 0.12
    assert cd4.between(table["lower"], table["upper"]).mean() == pytest.approx(0.95, abs=0.015)
    assert table["chance_low"].mean() == pytest.approx((cd4 <= 200).mean(), abs=0.02)
    ruled = table["reason"].str.endswith("be low")
    assert (table["test"] == (table["bound"] <= 200))[ruled].all()
    updated = triage.fit.validate(triage.cohort(new))
    assert updated.passed
    assert updated.table["estimate"]["saved"] > 1 - table["test"].mean() + 0.03


def test_validation_is_what_a_clinic_that_follows_the_rule_would_do(triage):
    new = triage.new[triage.new["subject"] <= "sim-0300"]
    turn, known = new.groupby("subject").cumcount(), new["cd4"].where(new["time"] == 0)
    for k in range(1, turn.max() + 1):
        test = triage.fit.predict(triage.cohort(new.assign(cd4=known)), audit=0.3)["test"]
        known = known.mask(test & (turn == k), new["cd4"])
    clinic = triage.cohort(new.assign(cd4=known))
    own, whole = (triage.fit.validate(x, audit=0.3).table for x in (clinic, triage.cohort(new)))
    pd.testing.assert_frame_equal(own, whole)
    table = triage.fit.predict(clinic, audit=0.3)
    spared = table["audit"] | ~table["test"]
    assert own["count"]["saved"] == spared.sum()
    assert table["audit"][spared].mean() == pytest.approx(0.3, abs=0.05)
    assert (
        own["lower"]["miss_rate"]
        < spared[(new["cd4"] <= 200) & (turn > 0)].mean()
        < own["upper"]["miss_rate"]
    )
    blind = triage.fit.validate(triage.cohort(new.assign(cd4=new["cd4"].where(turn == 0))))
    assert not blind.passed
    assert "needs audits" in blind.sentence


def test_a_visit_uses_earlier_counts_only_in_any_row_order(triage):
    times = [0, 3, 6, 6, 9]
    high, low = (patient(triage, times, [250, 350, x, x + 1, 400])["estimate"] for x in (500, 90))
    assert high[1:4].tolist() == low[1:4].tolist()
    assert low[4] < high[4] - 100
    backward = patient(triage, times[::-1], [400, 91, 90, 350, 250])["estimate"]
    assert backward[::-1].tolist() == pytest.approx(low.tolist(), nan_ok=True)
    assert patient(triage, times, [250, 350, 20, None, 400])["retest"].tolist()[:4] == [0, 0, 1, 0]


def test_the_baseline_is_the_last_in_its_window_or_a_column(triage):
    usual = patient(triage, [0, 6], [400, None])["estimate"][1]
    assert patient(triage, [-9, -2, -1, 6], [50, 90, 400, None])["estimate"][3] == usual
    columns = {"first": 400, "baseline_wbc": 5.0, "Baseline_Lymphocytes": 32.0}
    alone = patient(triage, [6], [np.nan], columns=columns, baseline_cd4="first")
    assert alone["estimate"][0] == usual
    assert not alone["test"][0]
    assert patient(triage, [-4, 6], [400, None])["reason"][1] == "no baseline"


@pytest.mark.parametrize(
    ("times", "columns", "options", "reason"),
    [
        ([0, 6], {"wbc": [5, None]}, {}, "no wbc"),
        ([0, 6], {"wbc": [None, 5]}, {}, "no baseline_wbc"),
        ([0, 6], {"wbc": [5, 5000]}, {}, "wbc outside the fitted range"),
        ([0, 6], {"lymphocytes": [32, 0.32]}, {}, "lymphocytes outside the fitted range"),
        ([0, 30], {}, {}, "time outside the fitted range"),
        ([0, 6], {"stop": 4}, {"interruption": "stop"}, "after an interruption of ART"),
    ],
)
def test_a_patient_whom_the_model_cannot_judge_is_tested(triage, times, columns, options, reason):
    table = patient(triage, times, [600, None], columns=columns, **options)
    assert table.loc[1, ["test", "reason", "rank"]].tolist() == [True, reason, 1]


def test_a_result_counts_even_if_its_visit_lacks_a_marker(triage):
    table = patient(triage, [0, 3, 6], [400, 40, None], columns={"wbc": [5, None, 5]})
    assert table["test"][2]
    assert table["basis"][2] == "earlier results"


def test_a_file_in_another_unit_is_refused(triage):
    with pytest.raises(bh.DataError, match="Most values of 'wbc'"):
        triage.fit.predict(triage.cohort(triage.new.assign(wbc=triage.new["wbc"] * 1000)))


def test_capacity_goes_to_the_likeliest_low(triage):
    today = triage.new[triage.new.groupby("subject").cumcount() < 2]
    cohort = triage.cohort(today.assign(cd4=today["cd4"].where(today["time"] == 0)))
    wanted = triage.fit.worklist(cohort)["test"].sum()
    for capacity in (0, 500, 2500):
        table = triage.fit.worklist(cohort, capacity=capacity)
        assert table["test"].tolist() == [True] * capacity + [False] * (3000 - capacity)
        assert table["reason"].str.contains("beyond capacity").sum() == max(wanted - capacity, 0)
    assert table["chance_low"][20:].is_monotonic_decreasing


def test_with_too_few_low_counts_everyone_is_tested_and_the_fit_says_why(triage):
    fit = replace(triage.model, threshold=6).fit(
        triage.cohort(triage.table), seed=1, progress=False
    )
    assert fit.predict(triage.cohort(triage.new))["test"].all()
    assert "too few to certify a miss rate of 10%" in repr(fit)
    assert "Everyone is tested" in fit.performance().sentence


def test_groups_trade_off_and_costs_add_up(triage):
    fit, whole = triage.fit, triage.fit.performance().table
    for by, count in (("site", 7), ("time", 2)):
        table = fit.performance(by).table.drop("all")
        assert len(table) == 6 * count
        assert table["count"].groupby("measure").sum()[whole.index].equals(whole["count"])
    curve = fit.trade_off().loc["updated"]
    assert curve["saved"].is_monotonic_increasing
    assert (curve["miss_rate"] <= curve.index).all()
    saved, costs = whole["estimate"]["saved"], fit.costs(cd4=20, blood_count=0.8)["estimate"]
    assert curve["saved"][0.1] == saved
    assert costs["cost per patient, with triage"] == pytest.approx(
        whole["of"]["saved"] / 600 * (0.8 + 20 * (1 - saved))
    )
    even = fit.costs(cd4=20, blood_count=costs["break-even price of a blood count"])
    assert even["estimate"]["saving per patient"] == pytest.approx(0)
    folded = fit.cross_validate().table
    assert folded["mean"]["saved"] == pytest.approx(saved, abs=0.02)
    assert 0 < folded["sd"]["saved"] < 0.1


def test_a_patients_plot_shows_each_visit_once(triage):
    (axes,) = triage.fit.plot_patients("sim-001").axes
    drawn = np.concatenate([line.get_ydata() for line in axes.lines[2:]])
    assert sorted(drawn) == sorted(triage.table["cd4"][triage.table["subject"] == "sim-001"])


def test_the_papers_filter(triage):
    times = {
        "a": [0, 6, 12, 13],
        "b": [0, 2, 5],
        "c": [0, 1, 2, 3, 4, 5, 5.5, 6, 8],
        "d": [0, 3, 9],
    }
    table = pd.Series(times).explode().rename_axis("subject").reset_index(name="time")
    table = table.assign(cd4=300 + table.index, wbc=[5.0] * 18 + [None], lymphocytes=30)
    kept = triage.model.regularly_seen(triage.cohort(table))
    assert kept.visits[["subject", "time"]].to_numpy().tolist() == [["a", 0], ["a", 6], ["a", 12]]
    assert len(kept.left_out) == 16


def test_the_simulated_cohorts_have_the_papers_sizes_and_pass_its_filter(triage):
    for years, size in ((1, 1956), (3, 619)):
        cohort = bh.datasets.simulated_triage(years)
        assert len(triage.model.regularly_seen(cohort, years).subjects) == size


def test_actg175_holds_the_rate_in_held_out_patients(real_data):
    wide = bh.datasets.actg175().set_index("pidnum")[["cd40", "cd420", "cd496"]]
    table = wide.set_axis([0, 20, 96], axis=1).stack().dropna().rename_axis(["subject", "time"])
    cohort = bh.Cohort(table.reset_index(name="cd4"), time_unit="week", cd4="cd4")
    fit = bh.CD4Triage().fit(cohort, seed=1, progress=False)
    assert "time_early" in fit.notes[-1]
    found = fit.cross_validate().table["estimate"]
    assert 0.08 < found["miss_rate"] < 0.11
    assert found["saved"] > 0.45


def test_over_three_years_the_rate_holds_when_only_tested_visits_get_a_result(triage):
    rates = []
    for seed, errors in enumerate(["normal", "skewed", "heteroscedastic"] * 4):
        cohort, new = (bh.datasets.simulated_triage(3, 619, errors, 2 * seed + k) for k in (0, 1))
        fit = triage.model.fit(cohort, seed=1, progress=False)
        rates.append(fit.validate(new).table["estimate"]["miss_rate"])
    assert 0.05 < np.mean(rates) < 0.1 + 2 * pd.Series(rates).sem()


@pytest.mark.parametrize("counts", [[60, 900, None], [400, 500, 120, None]])
def test_the_visit_after_a_surprising_count_is_tested(triage, counts):
    last = patient(triage, 3 * np.arange(len(counts)), counts).iloc[-1]
    assert (last["test"], last["reason"]) == (True, "the last count was far from its forecast")


def test_counts_are_never_ignored_and_the_first_day_is_the_baseline(triage):
    table = pd.DataFrame({"subject": "a", "time": [3, 6], "CD4": [30, None], "first": 400})
    with pytest.raises(bh.DataError, match="cd4='CD4'"):
        triage.fit.predict(bh.Cohort(table, time_unit="month", baseline_cd4="first"))
    morning, midnight = (patient(triage, [x, 6], [400, None]) for x in (0.01, 0))
    assert morning["estimate"][1] == midnight["estimate"][1]


def test_a_worklist_loses_nobody(triage):
    rows = [("no time", None, None), ("far", 0, 60), ("far", 3, 900), ("new", -1, 300)]
    rows += [("new", 0, None), ("done", 0, 400), ("done", 3, 450)]
    table = pd.DataFrame(rows, columns=["subject", "time", "cd4"]).assign(wbc=5, lymphocytes=32)
    found = triage.fit.worklist(triage.cohort(table), capacity=1)
    assert found["subject"].to_dict() == {0: "no time", 4: "new", 2: "far"}
    assert found["test"].tolist()[:2] == [True, False]
    assert found["retest"].tolist() == [False, False, True]
