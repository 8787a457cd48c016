"""Workbooks, as they are shown."""

import zipfile
from datetime import date, datetime

import openpyxl
import pytest

from bayeshiv import Cohort, DataError

ROLES = {"subject": "id", "time": "day", "time_unit": "day", "viral_load": "rna", "limit": 50}
HEADER = ["id", "day", "rna"]


@pytest.fixture
def workbook(tmp_path):
    def write(formats=(), edit=None, **sheets):
        book, path = openpyxl.Workbook(), tmp_path / "clinic.XLSX"
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            sheet.sheet_state = "hidden" if title == "Hidden" else "visible"
            for row in rows:
                sheet.append(row)
        for cell, form in dict(formats).items():
            sheet[cell].number_format = form
        book.save(path)
        if edit:
            with zipfile.ZipFile(path) as archive:
                parts = {name: edit(archive.read(name)) for name in archive.namelist()}
            with zipfile.ZipFile(path, "w") as archive:
                for name, contents in parts.items():
                    archive.writestr(name, contents)
        return path

    return write


def copies(cohort):
    return (10 ** cohort.visits["log10_viral_load"]).round(3).tolist()


def test_a_sheet_as_a_clinic_keeps_it(workbook):
    rows = [
        ["Viral loads"],
        [],
        [None, " ID", "Day ", "RNA", "ART\nstart", "weight"],
        [None, 7, date(2024, 1, 15), 98_000, datetime(2024, 1, 15), 61.5],
        [],
        [None, "007", "2024-01-29", "1,200", "15 Jan 2024", "61.5"],
        [None, 7, datetime(2024, 2, 1, 12), 40, date(2024, 2, 1), "#N/A"],
        [None, 7, date(2024, 2, 8), 312.125, date(2024, 2, 1), 70],
        [None, "Checked by the laboratory"],
    ]
    path = workbook({"B4": "000", "D7": '"<"0'}, Labs=rows)
    cohort = Cohort(path, **ROLES, start="art start")
    assert cohort.visits["subject"].tolist() == ["007", "007", "7", "7"]
    assert cohort.visits["time"].tolist() == [0, 14, 0.5, 7]
    assert copies(cohort) == [98_000, 1200, 40, 312.125]
    assert cohort.visits["limit"].tolist() == [50, 50, 40, 50]
    assert cohort.covariate("weight").tolist() == [61.5, 70]


@pytest.mark.parametrize(
    ("form", "shown"),
    [('"P"0000', "P0123"), (r"00\-000", "00-123"), ("00", "123"), ("0.00", "123"), ("@", "123")],
)
def test_an_identifier_is_what_its_format_shows(workbook, form, shown):
    path = workbook({"A2": form}, Labs=[HEADER, [123, 0, 900]])
    assert Cohort(path, **ROLES).subjects["subject"].tolist() == [shown]


def test_the_sheet_is_the_only_one_that_fits_or_is_named(workbook):
    labs, patients = [HEADER, ["a", 0, 900]], [["id", "arm"], ["a", "B"]]
    path = workbook(Notes=[["Read me"]], Patients=patients, Labs=labs, Hidden=labs)
    assert copies(Cohort(path, **ROLES)) == [900]
    with pytest.raises(DataError, match=r"'Patients', 'Labs'.*sheet=\{\"subjects\""):
        Cohort(path, path, **ROLES)
    cohort = Cohort(path, path, **ROLES, sheet={"subjects": "patients"})
    assert cohort.covariate("arm").tolist() == ["B"]

    path = workbook(North=labs, South=[HEADER, ["b", 0, 700]])
    with pytest.raises(DataError, match="sheet="):
        Cohort(path, **ROLES)
    assert copies(Cohort(path, **ROLES, sheet="South")) == [700]
    with pytest.raises(DataError, match="no sheet 'East', only 'North', 'South'"):
        Cohort(path, **ROLES, sheet="East")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["a", 7, "#DIV/0!"], r"line 3 .*'#DIV/0!'.*not a viral load"),
        (["a", 7, date(2024, 5, 1)], "not a viral load"),
        (["a", 7, "=C2*2"], "never calculated, in C3"),
        ([date(2024, 1, 2), 7, 800], "A3 .* made it a date"),
        ([1234567890123450000, 7, 800], "rounded"),
        ([None, 7, 800], "no subject"),
    ],
)
def test_cells_that_hold_no_value_are_refused(workbook, row, message):
    with pytest.raises(DataError, match=message):
        Cohort(workbook(Labs=[HEADER, ["a", 0, 900], row]), **ROLES)


def test_a_formula_counts_only_if_it_was_calculated(workbook):
    def stored(value, calculated):
        def edit(xml):
            xml = xml.replace(b"<v />", b"<v></v>").replace(b"<v></v>", b"<v>%d</v>" % value)
            return xml.replace(b'fullCalcOnLoad="1"', b"") if calculated else xml

        path = workbook(edit=edit, Labs=[HEADER, ["a", 0, 900], ["a", 7, "=C2*2"]])
        return copies(Cohort(path, **ROLES))

    assert stored(1800, True) == [900, 1800]
    assert stored(0, True) == [900, 50]
    with pytest.raises(DataError, match="never calculated"):
        stored(0, False)  # XlsxWriter's stand-in, which would read as undetected


def test_a_wrong_stated_size_loses_no_row(workbook):
    rows = [HEADER, ["a", 0, 900], ["a", 7, 800]]
    path = workbook(edit=lambda xml: xml.replace(b'ref="A1:C3"', b'ref="A1:C2"'), Labs=rows)
    assert copies(Cohort(path, **ROLES)) == [900, 800]
