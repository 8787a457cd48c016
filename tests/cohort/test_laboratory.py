"""Viral-load cells, flags and limits."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayeshiv import Cohort, DataError

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def cohort(results, columns=None, **keywords):
    table = pd.DataFrame({"subject": "a", "time": range(len(results)), "rna": results})
    if "log10_viral_load" not in keywords:
        keywords["viral_load"] = "rna"
    return Cohort(table.assign(**columns or {}), time_unit="day", **keywords)


def read(results, columns=None, **keywords):
    """Each row as a laboratory would write it."""
    visits = cohort(results, columns, **keywords).visits
    assert (np.log10(visits["limit"]) == visits["log10_viral_load"])[visits["below"]].all()
    assert (np.log10(visits["upper_limit"]) == visits["log10_viral_load"])[visits["above"]].all()
    rows = zip(visits["log10_viral_load"], visits["below"], visits["above"], strict=True)
    return [f"{'<' * below}{'>' * above}{10**value:.0f}" for value, below, above in rows]


def test_what_laboratories_write():
    cells = {
        **{"<50": "<50", "< 20": "<20", "<=40": "<40", "≤ 400": "<400", "<20 detected": "<20"},
        **dict.fromkeys(["TND", "Target Not Detected", "undetectable", "<LDL", "0", "31"], "<50"),
        **{">10,000,000": ">10000000", "<40 copies/mL": "<40", "Detected, <20": "<20"},
        **dict.fromkeys(["1,200", "1 200", "1.2E3", "1\u00a0200", " 1200 c/mL"], "1200"),
        **dict.fromkeys(["", "NA", ".", None], "nan"),
    }
    assert read(list(cells), limit=50) == list(cells.values())


@pytest.mark.parametrize("cell", ["-5", "hemolysed", "ND", "detected", "inf", "<", "-", "1-2"])
def test_unreadable_cells_are_named_and_can_be_declared(cell):
    with pytest.raises(DataError, match=r"Column 'rna' of the visits table, row 1 .*missing="):
        cohort(["900", cell], limit=50)
    assert read(["900", cell], limit=50, missing=[cell]) == ["900", "nan"]
    assert read(["900", cell], limit=50, undetected=[cell]) == ["900", "<50"]


def test_numeric_missing_codes_spare_a_real_time():
    columns = {"time": [-5, 0]}
    with pytest.raises(DataError, match="may be a real time"):
        cohort([900, -5], columns, missing=[-5])
    assert read([900, -5], columns, missing={"rna": -5}) == ["900", "nan"]
    with pytest.raises(DataError, match="Did you mean 'rna'"):
        cohort([900, -5], missing={"rnaa": -5})


@pytest.mark.parametrize("cell", ["TND", "0", 0])
def test_undetected_needs_a_limit(cell):
    with pytest.raises(DataError, match="Give limit="):
        cohort([900, cell])


def test_mixed_decimal_marks_are_refused():
    for cells in (["1,200", "300,5"], ["1200.5", "12,34"]):
        with pytest.raises(DataError, match="decimal="):
            cohort(cells, limit=50)
    assert read(["1.200", "300,6"], limit=50, decimal=",") == ["1200", "301"]


def test_a_stored_number_among_text_has_no_decimal_mark_to_misread():
    cells = pd.Series([312.125, "1.200", "<50"], dtype=object)
    assert read(cells, limit=50, decimal=",") == ["312", "1200", "<50"]


def test_lakhs():
    assert read(["12,50,000", "1,200"]) == ["1250000", "1200"]


def test_a_flagged_row_is_censored_at_the_larger_of_its_value_and_the_limit():
    flags = {"low": ["no", "Yes", "yes", "yes", ""]}
    expected = ["9000", "<400", "<50", "<50", "70"]
    assert read([9000, 400, 25, None, 70], flags, below="low", limit=50) == expected


def test_limits_by_row_and_upper_limits():
    columns = {"lod": [50, 400, 400, None]}
    results = read([200, 200, 2e6, 30], columns, limit="lod", upper_limit=750_000)
    assert results == ["200", "<400", ">750000", "30"]


def test_several_codes_need_a_word_on_which_is_which():
    columns = {"cens": [0, 1, -1]}
    with pytest.raises(DataError, match="Say which one is meant"):
        cohort([900, 50, 1e6], columns, below="cens")
    results = read([900, 50, 1e6], columns, below={"cens": "1"}, above={"cens": -1.0})
    assert results == ["900", "<50", ">1000000"]
    with pytest.raises(DataError, match="No row has the code"):
        cohort([900, 50, 1e6], columns, below={"cens": 2})
    with pytest.raises(DataError, match="both below and above"):
        cohort([900, 50], {"cens": [0, 1]}, below="cens", above="cens")


def test_a_flag_that_marks_the_measured_rows_is_refused():
    results, columns = [9000, 4000, 700, 200, 25], {"seen": [1, 1, 1, 1, 0]}
    with pytest.raises(DataError, match="look like the measured ones"):
        cohort(results, columns, below="seen", limit=50)
    assert read(results, columns, below={"seen": 0}, limit=50)[-2:] == ["200", "<50"]


@pytest.mark.parametrize("at", [1.7, 1.699, np.log10(50), np.float32(np.log10(50))])
def test_a_pile_at_the_limit_is_ambiguous(at):
    results, keywords = [4.0, 3.0, at, at], {"log10_viral_load": "rna", "limit": 50}
    if at > np.log10(50) - 1e-9:
        with pytest.raises(DataError, match=r"rows 2, 3.*at_limit="):
            cohort(results, **keywords)
        assert read(results, **keywords, at_limit="measured")[2:] == ["50", "50"]
    assert read(results, **keywords, at_limit="censored")[2:] == ["<50", "<50"]


def test_a_pile_at_the_upper_limit_is_ambiguous():
    with pytest.raises(DataError, match="above="):
        cohort([1e6, 1e6, 5000], upper_limit=1e6)
    assert read([1e6, 5000], upper_limit=1e6, at_limit="censored") == [">1000000", "5000"]


def test_a_measured_value_may_equal_the_limit():
    assert read([900, 50], limit=50) == ["900", "50"]
    assert read([50, 50, 50], {"low": [0, 0, 1]}, limit=50, below="low") == ["50", "50", "<50"]


@pytest.mark.parametrize("decimals", [None, 1, 2])
def test_ties_from_rounding_are_not_a_pile(decimals):
    logs = np.random.default_rng(1).normal(3, 1, 5000).clip(0.5)
    if decimals is None:
        visits = cohort(np.round(10**logs), limit=100).visits
    else:
        visits = cohort(logs.round(decimals), log10_viral_load="rna", limit=100).visits
    assert visits["below"].mean() == pytest.approx(0.155, abs=0.015)


@pytest.mark.parametrize(
    ("results", "keywords", "check"),
    [
        ([4.5, 3.1], {"limit": 50}, "viral_load"),
        ([45.3, 1.2, 350], {"limit": 50}, "viral_load"),
        ([30_000, 1200], {"log10_viral_load": "rna"}, "viral_load"),
        ([4.5, -9], {"log10_viral_load": "rna", "limit": 50}, "viral_load"),
        ([4.5, 3.1], {"log10_viral_load": "rna", "limit": 1.7}, "limit"),
        (["900", "<1.7"], {}, "limit"),
        (["900", ">7"], {}, "limit"),
        ([9000, 300, 50, 50], {}, "pile"),
        ([9000, 300, *[50] * 5], {"limit": 20}, "pile"),
        ([9000, 300, 70, *[400] * 5], {"limit": 50}, "pile"),
    ],
)
def test_likely_mistakes_are_refused_and_say_how_to_confirm(results, keywords, check):
    with pytest.raises(DataError, match=rf'confirm=\["{check}"\]'):
        cohort(results, **keywords)
    if results[0] != 30_000:
        assert "checks overruled" in repr(cohort(results, **keywords, confirm=[check]))


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([23_000, 23_000], ["23000", "23000"]),
        (["<50"] * 6, ["<50"] * 6),
        ([1, 1, 0], ["<50"] * 3),
        ([25] * 6, ["<50"] * 6),
        ([None, None], ["nan", "nan"]),
    ],
)
def test_small_valid_cohorts_load(results, expected):
    assert read(results, limit=50) == expected


@seeded
@given(
    rows=st.lists(
        st.tuples(st.integers(51, 10**9), st.sampled_from(["", "<", "< ", "<=", ">", ">= "])),
        min_size=1,
        max_size=8,
        unique_by=lambda row: row[0],
    ),
    form=st.sampled_from(["{}", "{:,}", "{:_}", "{:.1f}", "{:,.2f}", "{:.9E}", " {} copies/mL"]),
    decimal=st.sampled_from([None, ".", ","]),
)
def test_any_way_of_writing_a_result_reads_back(rows, form, decimal):
    cells = [sign + form.format(value).replace("_", " ") for value, sign in rows]
    if decimal == ",":
        cells = [cell.translate(str.maketrans(",.", ".,")) for cell in cells]
    assert read(cells, limit=50, decimal=decimal) == [f"{sign[:1]}{value}" for value, sign in rows]


@seeded
@given(
    values=st.lists(st.integers(1001, 10**8), min_size=1, max_size=6, unique=True),
    separator=st.sampled_from(",;\t"),
    marks=st.sampled_from([",.", ".,", " ,", " .", "'."]),
    decimals=st.sampled_from([0, 1, 3]),
    sign=st.sampled_from(["", "<", ">"]),
)
def test_a_file_from_any_locale_is_read_right_or_refused(
    tmp_path_factory, values, separator, marks, decimals, sign
):
    cells = [sign + f"{v:,.{decimals}f}".translate(str.maketrans(",.", marks)) for v in values]
    path = tmp_path_factory.getbasetemp() / "locale.csv"
    table = pd.DataFrame({"subject": "a", "time": range(len(cells)), "rna": cells})
    table.to_csv(path, sep=separator, index=False)

    def copies(**keywords):
        visits = Cohort(path, time_unit="day", viral_load="rna", **keywords).visits
        return (10 ** visits["log10_viral_load"]).tolist()

    assert copies(decimal=marks[1]) == pytest.approx(values)
    if (separator, marks, decimals) == (",", ".,", 0):
        return  # between commas, 98.000 has a decimal point unless something shows otherwise
    with suppress(DataError):
        assert copies() == pytest.approx(values)


@seeded
@given(st.text("0123456789<>=,. eE+-TND", max_size=8) | st.text(max_size=5))
def test_any_text_gives_a_sound_value_or_a_data_error(cell):
    try:
        row = cohort(["5000", cell], limit=50).visits.iloc[1]
    except DataError:
        return
    blank = cell.strip().lower() in ("", ".", "na", "n/a", "nan", "null")
    assert np.isfinite(row["log10_viral_load"]) != blank
    assert row["above"] == cell.strip().startswith((">", "≥"))
