"""Files as spreadsheets save them, identifiers and dates."""

import gzip

import pandas as pd
import pytest

from bayeshiv import Cohort, DataError

CLEAN = "id,day,rna,weight,arm\n007,0,98000,61.5,1\n007,3.5,1200,61.5,1\n7,0,<50,70,2\n"
ROLES = {"subject": "id", "time": "day", "time_unit": "day", "viral_load": "rna"}


@pytest.fixture
def load(tmp_path):
    def load(text, **keywords):
        path = tmp_path / "visits.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return Cohort(path, **ROLES | keywords)

    return load


VARIANTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Viral loads, by visit,,,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n7", "\n\n,,,,\n7") + "\n,,,,\n",
    "empty column": CLEAN.replace("\n", ",\n"),
    "separator after rows": CLEAN.replace("\n", ",\n").replace("arm,", "arm"),
    "names": CLEAN.replace("id,day,rna", " ID ,Day, RNA"),
    "spaces": CLEAN.replace(",", " , "),
    "thousands": CLEAN.replace("1200", '"1,200"'),
    "no last newline": CLEAN.strip(),
    "old Macintosh": CLEAN.replace("\n", "\r"),
    "Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "compressed": gzip.compress(CLEAN.encode()),
    "separator line with a colon": "sep=:\n" + CLEAN.replace(",", ":"),
    "single spaces": CLEAN.replace(",", " "),
    "title over spaces": "Visits by id and day of the whole study\n" + CLEAN.replace(",", " "),
    "aligned": "  " + CLEAN.replace(",", " \t ").replace("\n", " \n  "),
    "title that names the subject": "Visits by id and day of the whole study\n" + CLEAN,
    "groups over the header": "Patient,,Laboratory,,\n" + CLEAN,
    "header on two lines": CLEAN.replace("weight", '"weight\n"'),
    "footer": CLEAN + "Exported from the laboratory system\n",
    "padded footer": CLEAN + ",,,,\nEnd of report,,,,\n",
    "footer with no newline": CLEAN + "(3 rows)",
    "footer of two cells": CLEAN + "\nExported by:,laboratory\n",
    "heading among rows": CLEAN.replace("\n7", "\nSecond site\n7"),
    "header again": CLEAN.replace("\n7", "\nid,day,rna,weight,arm\n7"),
    "code fence": f"```csv\n{CLEAN}```\n",
    "line of spaces": CLEAN.replace("\n7", "\n   \n7"),
    "quoted after spaces": CLEAN.replace(",1200,", ', "1,200", ').replace(",2\n", ', "2"\n'),
    "full-width": CLEAN.replace("<50", "＜５０").replace("3.5", "３．５").replace("70", "７０"),
    "invisible characters": CLEAN.replace("007,3.5", "\u200b007\u00a0,3.5"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_an_ordinary_file_reads_like_a_clean_one(load, variant):
    cohort = load(VARIANTS[variant])
    visits = cohort.visits
    assert visits.index.tolist() == [0, 1, 2]
    assert visits["subject"].tolist() == ["007", "007", "7"]
    assert visits["time"].tolist() == [0, 3.5, 0]
    assert (10 ** visits["log10_viral_load"]).tolist() == pytest.approx([98_000, 1200, 50])
    assert cohort.covariate("weight").tolist() == [61.5, 70]
    assert cohort.covariate("arm").astype(str).tolist() == ["1", "2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id;day;rna\na;0;1,200\n", "decimal="),
        ("id\tday\trna\na\t0\t1.200\n", "decimal="),
        ("id,day,rna\na,0,900\na,1,1,200\n", "more cells.*line 3"),
        ("id,day,rna,note\na,0,900,\na,1,1,200,\n", "more cells.*line 3"),
        (CLEAN[:-7], "stops in the middle of line 4"),
        ('id,day,rna\na,0,"900\n', "quotation mark"),
        ("id,day,rna,rna\na,0,900,800\n", "more than one column named 'rna'"),
        ("Title\nid,day,rna\n\na,0,900\na,1,lost\n", r"row 1 \[line 5 of the file\] \('lost'\)"),
        ("id,day,rna\na,0,900\n,1,800\n", "no subject"),
        ("id,day,rna\n1.23E+11,0,900\n", "rounded"),
        (CLEAN + "Total,,99200,193,4\n", "summary row"),
        ("id,day,rna,MDV\na,0,0,1\na,0,900,0\n", "not results"),
        ("id,days,rna\na,0,900\n", "Did you mean 'days'"),
        ("id,day,rna\n", "no rows"),
        ("", "empty"),
        (CLEAN.encode("utf-16-le"), 'NUL.*encoding="utf-16-le"'),
        (CLEAN.replace("70", "µ").encode("cp1252"), r"not UTF-8 text \(line 4\).*encoding="),
        (b"PK\x03\x04", "not a text file"),
        ('id,day,rna,note\na,0,900,"tall\na,1,800,\na,2,700,"ill"\n', "mark on line 2"),
        ("id day rna arm\na 0 900 1\na 7 1\n", "fewer cells.*line 3"),
        ("id,day,rna\n#REF!,0,900\n", "spreadsheet error"),
        ("id,day,rna\n,days,copies/mL\na,0,900\n", r"line 2 .*no subject"),
        ('id,day,rna,note\na,0,900,"two\nlines"\na,1,lost,\n', r"\[line 4 of"),
        ('id,day,rna,weight\na,0,1.200,"61,5"\na,1,98000,"61,5"\n', "decimal="),
    ],
)
def test_an_ambiguous_or_broken_file_is_refused(load, text, message):
    with pytest.raises(DataError, match=message):
        load(text)


def test_paths_that_are_not_csv_files(tmp_path):
    with pytest.raises(DataError, match="Cannot read"):
        Cohort(tmp_path / "absent.csv", **ROLES)
    with pytest.raises(DataError, match=r"Save its table as \.xlsx or CSV"):
        Cohort(tmp_path / "visits.ods", **ROLES)


@pytest.mark.parametrize(
    ("encoding", "site"), [("cp1252", "São Tomé"), ("cp1251", "Одеса"), ("gbk", "昆明")]
)
def test_a_code_page_is_named_and_never_guessed(load, encoding, site):
    text = f"id;day;rna;site\na;0;900;{site}\n"
    with pytest.raises(DataError, match="encoding="):
        load(text.encode(encoding))
    for raw in (text.encode(encoding), text.encode("utf-8-sig"), text.encode("utf-16")):
        assert load(raw, encoding=encoding).covariate("site").tolist() == [site]
    assert len(load(text.encode(encoding), encoding={"visits": encoding}).visits) == 1
    with pytest.raises(DataError, match="not known"):
        load(text, encoding="windows")


def test_a_footer_is_reported_but_a_subject_with_no_values_stays(tmp_path):
    path = tmp_path / "subjects.csv"
    path.write_text("subject,age,arm\nP1,31,A\nP2,45,\nP10,,\nConfidential,,\n")
    cohort = Cohort(subjects=path)
    assert cohort.subjects["subject"].tolist() == ["P1", "P2", "P10"]
    assert ["lines of subjects skipped as notes", "5"] in cohort.describe().to_numpy().tolist()


@pytest.mark.parametrize("odd", ["", "\n", "Next site\n", 'P0,-1,900,"two\nlines"\n'])
def test_a_long_file_is_read_alike_at_both_ends(load, odd):
    rows = [f'P{i // 10},{i},{1000 + i},"a, b"\n' for i in range(2000)]
    text = "id,day,rna,note\n" + odd + "".join(rows) + "End of report"
    visits = load(text).visits.tail(2000)
    assert (10 ** visits["log10_viral_load"]).tolist() == pytest.approx(range(1000, 3000))
    assert set(visits["note"]) == {"a, b"}
    for day in (5, 1995):
        line = day + 2 + odd.count("\n")
        with pytest.raises(DataError, match=rf"\[line {line} of"):
            load(text.replace(f",{day},{1000 + day},", f",{day},lost,"))
        with pytest.raises(DataError, match=f"more cells.* line {line}[.]"):
            load(text.replace(f",{day},{1000 + day},", f",{day},1,200,"))


def test_excel_in_german(load):
    text = (
        "id;day;rna;cd4;tot;art\r\n1;15.01.2024;1.250.000;#NV;WAHR;15.01.2024\r\n"
        "2;03.02.2024 12:00;1.200;1.050,5;FALSCH;01.02.2024\r\n"
    )
    cohort = load(text, cd4="cd4", event="tot", start="art")
    assert cohort.visits["time"].tolist() == [0, 2.5]
    assert (10 ** cohort.visits["log10_viral_load"]).tolist() == pytest.approx([1_250_000, 1200])
    assert cohort.visits["cd4"].dropna().tolist() == [1050.5]
    assert cohort.subjects["event"].tolist() == [True, False]


def test_accents_stored_either_way_are_one_level(load):
    cohort = load("id,day,rna,Re\u0301gion\na,0,900,Zu\u0308rich\nb,0,800, Zürich\n")
    assert cohort.covariate("région").tolist() == ["Zürich", "Zürich"]


def test_a_logarithm_has_no_thousands(load):
    cohort = load("id;day;rna\na;0;4,362\n", viral_load=None, log10_viral_load="rna")
    assert cohort.visits["log10_viral_load"].tolist() == [4.362]


def test_a_covariate_with_stray_text_is_reported(load):
    text = "id,day,rna,age,hbv\na,0,900,31,+\nb,0,800,45,-\nc,0,700,unknown,-\n"
    assert "column 'age' is read as text" in repr(load(text))
    cohort = load(text, missing="Unknown")
    assert cohort.covariate("age").sum() == 76
    assert cohort.covariate("hbv").tolist() == ["+", "-", "-"]


def join(in_visits, in_subjects, **keywords):
    visits = pd.DataFrame({"subject": in_visits, "time": 0})
    subjects = pd.DataFrame({"subject": in_subjects, "arm": range(len(in_subjects))})
    return Cohort(visits, subjects, time_unit="day", **keywords)


@pytest.mark.parametrize(
    "ids", [[2, 1], ["2", " 1"], ["2.0", "1.0"], ["2e+00", "1.00E+00"], pd.Categorical([2, 1])]
)
def test_floats_and_integers_are_the_same_subjects(ids):
    assert join([1.0, 2.0], ids).subjects.to_dict("list") == {"subject": ["1", "2"], "arm": [1, 0]}


@pytest.mark.parametrize(
    ("in_visits", "in_subjects", "message"),
    [
        (["007", "100"], [7, 100], "written differently"),
        (["P-01", "P2"], ["P1", "P2"], "written differently"),
        (["a", "b"], ["c"], "no subject in common"),
        (["p1", "P1"], ["P1"], "only in case"),
    ],
)
def test_tables_never_fail_to_join_silently(in_visits, in_subjects, message):
    with pytest.raises(DataError, match=message):
        join(in_visits, in_subjects)
    assert "checks overruled" in repr(join(in_visits, in_subjects, confirm="identifiers"))


def times(visits, start, time_unit="day", **keywords):
    table = pd.DataFrame({"subject": "a", "time": visits, "art": start})
    return Cohort(table, start="art", time_unit=time_unit, **keywords).visits["time"].tolist()


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d%b%Y"),
        *("%d-%b-%y", "%B %d, %Y", "%Y-%m-%dT00:00:00+02:00", "%m/%d/%Y 12:00:00 AM"),
        *("%Y年%m月%d日", "%Y. %m. %d.", "%d.%m.%Y.", "%d%b%Y:00:00:00"),
    ],
)
def test_dates(form):
    dates = pd.to_datetime(["2024-02-01", "2024-02-15", "2024-03-07"]).strftime(form)
    assert times(dates, dates[0], "week") == [0, 2, 5]


def test_typed_dates_and_durations():
    dates = pd.to_datetime(["2024-03-01", "2024-04-05"])
    assert times(dates.tz_localize("Europe/Paris"), dates[0]) == [0, 35]
    assert times(dates.date, dates[0].date()) == [0, 35]
    assert times([20240301, 20240405], 20240301) == [0, 35]
    assert times(dates - dates[0], 0, "week") == [0, 5]


def test_the_order_of_day_and_month_is_never_guessed():
    dates = ["01/02/2024", "01/03/2024"]
    for visits in (dates, ["13/02/2024", "02/14/2024"], ["13/02/24", "14/02/24"]):
        with pytest.raises(DataError, match="date_order="):
            times(visits, visits[0])
    assert times(dates, dates[0], date_order="dmy") == [0, 29]
    assert times(dates, dates[0], date_order="mdy") == [0, 1]


@pytest.mark.parametrize(
    ("visits", "start", "unit", "message"),
    [
        (["2024-02-30"], "2024-01-01", "day", "not a date"),
        ([0, 7], "2024-01-01", "day", "both as dates or both as numbers"),
        ([45_300, 45_307], 45_300, "week", "day numbers"),
        ([23_400, 23_407], 23_400, "week", "day numbers"),
        ([0, 365], 0, "year", "more than 100 years"),
        (["0", "week 2"], 0, "day", "not a number"),
    ],
)
def test_times_that_would_be_wrong(visits, start, unit, message):
    with pytest.raises(DataError, match=message):
        times(visits, start, unit)
