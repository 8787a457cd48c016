"""Columns with no role: numbers written as text, and text that would make a wrong factor."""

import numpy as np
import pandas as pd
import pytest

from bayeshiv import Cohort, DataError


@pytest.fixture(params=["frame", "file"])
def load(request, tmp_path):
    def load(cells, separator=",", **keywords):
        table = pd.DataFrame({"subject": range(len(cells)), "time": 0, "x": cells})
        if request.param == "file":
            table.to_csv(tmp_path / "visits.csv", index=False, sep=separator)
            table = tmp_path / "visits.csv"
        return Cohort(table, time_unit="day", **keywords)

    return load


@pytest.mark.parametrize(
    ("cells", "keywords", "expected"),
    [
        (["5.2", " 1,200", "NA", "."], {}, [5.2, 1200, np.nan, np.nan]),
        (["5,2", "1.200", ""], {"decimal": ","}, [5.2, 1200, np.nan]),
        (["5200", "4800"], {}, [5200, 4800]),
        ([5.25, "clotted", 6], {"missing": "clotted"}, [5.25, np.nan, 6]),
        ([None, None], {}, [np.nan, np.nan]),
    ],
)
def test_a_marker_is_parsed_like_any_other_number(load, cells, keywords, expected):
    marker = load(cells, **keywords).visit_column("x", numeric=True)
    assert marker.dtype == float
    np.testing.assert_array_equal(marker, expected)


@pytest.mark.parametrize("stray", ["about 70", "#DIV/0!", "<0.5", "(3.5)", "inf"])
def test_a_measurement_with_stray_text_never_becomes_a_factor(load, stray):
    cells = ["61.5", "70.2", stray, "82.1"]
    cohort = load(cells)
    for use in (cohort.covariate, cohort.visit_column):
        with pytest.raises(DataError, match=r"Column 'x' .* row 2 .*missing=.*confirm="):
            use("x")
    assert load(cells, missing=[stray]).covariate("x").sum() == pytest.approx(213.8)
    assert load(cells, confirm="covariates").covariate("x").nunique() == 4


def test_many_fractions_written_as_text_are_numbers(load):
    weights = np.arange(12) + 60.5
    assert load(weights.astype(str)).covariate("x").tolist() == weights.tolist()


def test_a_few_codes_and_a_word_are_a_factor_but_not_a_marker(load):
    cohort = load(["1", "2", "3", "4+"])
    assert cohort.covariate("x").tolist() == ["1", "2", "3", "4+"]
    with pytest.raises(DataError, match=r"row 3 \('4\+'\): not a number"):
        cohort.visit_column("x", numeric=True)


def test_a_covariate_s_decimal_mark_is_not_guessed(load):
    with pytest.raises(DataError, match="decimal="):
        load(["1,200", "61,5", "70.5"], ";").covariate("x")


@pytest.mark.parametrize("slip", ["MALE", "male.", "ｍａｌｅ"])
def test_a_level_spelt_two_ways_is_refused_only_when_used(load, slip):
    cohort = load(["male", "female", slip])
    assert "differ only in spelling" in repr(cohort)
    with pytest.raises(DataError, match=r"rows 0, 2 .*different levels"):
        cohort.covariate("x")


def test_a_data_frame_s_numbered_levels_stay_text():
    table = pd.DataFrame({"subject": ["a", "b"], "site": ["01", "02"], "dose": ["0.5", "1.0"]})
    assert Cohort(subjects=table).covariate("dose").tolist() == ["0.5", "1.0"]
    assert Cohort(subjects=table).covariate("site").tolist() == ["01", "02"]


@pytest.mark.parametrize("backend", ["pyarrow", "numpy_nullable"])
def test_other_kinds_of_pandas_column(backend):
    dates = pd.to_datetime(["2024-01-01", "2024-01-08", "2024-01-01"])
    table = pd.DataFrame({"subject": ["a", "a", "b"], "time": dates, "art": dates[0]})
    table = table.assign(rna=["900", "<50", None], cd4=[200, None, 350], arm=["A", None, "B"])
    table = table.convert_dtypes(dtype_backend=backend)
    cohort = Cohort(table, time_unit="day", start="art", viral_load="rna", cd4="cd4")
    assert cohort.visits["time"].tolist() == [0, 7, 0]
    assert cohort.visits["below"].tolist() == [False, True, False]
    assert cohort.covariate("arm").tolist() == ["A", "B"]


@pytest.mark.parametrize("cd4", ["", ",cd4"])
def test_one_patient_with_only_a_baseline_count(tmp_path, cd4):
    path, gap = tmp_path / "patient.csv", "," * bool(cd4)
    path.write_text(
        f"subject;time;base;wbc{cd4}\na;-3;35;4.5{gap}\na;90;;5{gap}\n".replace(";", ",")
    )
    cohort = Cohort(path, time_unit="day", baseline_cd4="base", cd4="cd4" if cd4 else None)
    assert cohort.subjects["baseline_cd4"].tolist() == [35]
    assert cohort.visit_column("wbc", numeric=True).tolist() == [4.5, 5]
    assert cohort.visits["time"].tolist() == [-3, 90]
