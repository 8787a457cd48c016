"""Parquet, SAS, Stata, SPSS and R files, and the limits on size."""

import bz2
import gzip
import lzma
import struct
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata

from bayeshiv import Cohort, DataError
from bayeshiv.cohort.formats import request

ROLES = {"subject": "id", "time": "day", "time_unit": "day", "viral_load": "rna", "limit": 50}
TABLE = pd.DataFrame(
    {
        "ID": ["007", "007", "7"],
        "DAY": [0.0, 14.0, 3.5],
        "RNA": ["98,000", "<20", ""],
        "CD4": [210.0, np.nan, 95.0],
        "SITE": ["North", "", "South"],
    }
)
WRITERS = {
    "parquet": pd.DataFrame.to_parquet,
    "xlsx": lambda table, path: table.to_excel(path, index=False),
    "csv.gz": lambda table, path: table.to_csv(path, index=False),
    "xpt": pyreadstat.write_xport,
    "dta": lambda table, path: table.to_stata(path, write_index=False),
    "sav": pyreadstat.write_sav,
    "zsav": lambda table, path: pyreadstat.write_sav(table, path, compress=True),
    "rds": lambda table, path: rdata.write_rds(path, plain(table)),
    "RData": lambda table, path: rdata.write_rda(path, {"n": np.ones(2), "labs": plain(table)}),
}


def plain(table):
    return table.astype(dict.fromkeys(table.select_dtypes("str"), "string[python]"))


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_same_cohort(tmp_path, suffix):
    WRITERS[suffix](TABLE, path := tmp_path / f"visits.{suffix}")
    cohort = Cohort(path, **ROLES, cd4="cd4")
    visits = cohort.visits
    assert visits.index.tolist() == [0, 1, 2]
    assert visits["subject"].tolist() == ["007", "007", "7"]
    assert visits["time"].tolist() == [0, 14, 3.5]
    np.testing.assert_allclose(10 ** visits["log10_viral_load"], [98_000, 20, np.nan])
    np.testing.assert_array_equal(visits["cd4"], [210, np.nan, 95])
    assert cohort.covariate("site").tolist() == ["North", "South"]


@pytest.mark.parametrize("suffix", [*WRITERS, "sas7bdat"])
def test_a_damaged_file_is_refused(tmp_path, suffix):
    WRITERS.get(suffix, WRITERS["sav"])(TABLE, path := tmp_path / f"visits.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(DataError, match="damaged"):
        Cohort(path, **ROLES)


@pytest.mark.parametrize("suffix", ["xpt", "dta", "sav"])
def test_a_file_that_stops_among_its_rows_is_refused(tmp_path, suffix):
    WRITERS[suffix](pd.concat([TABLE] * 100), path := tmp_path / f"visits.{suffix}")
    path.write_bytes(path.read_bytes()[:-1001])
    with pytest.raises(DataError, match="damaged"):
        Cohort(path, **ROLES)


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize(("limit", "unit"), [("MOST_ROWS", "rows"), ("MOST_CELLS", "cells")])
def test_too_large_a_table_is_refused(tmp_path, monkeypatch, suffix, limit, unit):
    WRITERS[suffix](TABLE, path := tmp_path / f"visits.{suffix}")
    monkeypatch.setattr(request, limit, 2)
    with pytest.raises(DataError, match=f"over the limit of 2 {unit}"):
        Cohort(path, **ROLES)


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "csv.gz", "zsav", "rds"])
def test_a_small_file_that_expands_is_refused(tmp_path, monkeypatch, suffix):
    table = TABLE.iloc[[0] * 200].assign(SITE=[f"{i}{'x' * 2000}" for i in range(200)])
    WRITERS[suffix](table, path := tmp_path / f"visits.{suffix}")
    monkeypatch.setattr(request, "MOST_BYTES", 100_000)
    with pytest.raises(DataError, match="100,000 bytes once unpacked"):
        Cohort(path, **ROLES)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (path := tmp_path / "visits.csv").open("wb") as file:
        file.truncate(request.MOST_BYTES + 1)
    with pytest.raises(DataError, match="over the limit of 1,000,000,000 bytes"):
        Cohort(path, **ROLES)


def test_parquet_types(tmp_path):
    table = pd.DataFrame(
        {
            "day": [date(2024, 1, 15), date(2024, 1, 8)],
            "art": date(2024, 1, 1),
            "rna": [Decimal("312.125"), Decimal("900")],
            "dose": np.float32([0.1, 0.3]),
            "arm": pd.Categorical(["B", "A"], ["B", "A"]),
        }
    )
    for index in (pd.RangeIndex(1, 3, name="id"), pd.Index(["1", "2"], name="id")):
        table.set_axis(index).to_parquet(path := tmp_path / "visits.parquet")
        cohort = Cohort(path, **ROLES, start="art", decimal=",")
        assert cohort.visits["subject"].tolist() == ["1", "2"]
        assert cohort.visits["time"].tolist() == [14, 7]
        assert cohort.visits["log10_viral_load"].iloc[0] == np.log10(312.125)
        assert cohort.covariate("dose").tolist() == [0.1, 0.3]
        assert cohort.covariate("arm").cat.categories.tolist() == ["B", "A"]


@pytest.mark.parametrize(
    ("suffix", "form", "step"),
    [
        *(("xpt", form, 1) for form in ("DATE9.", "DATE11.", "DDMMYYP10.", "E8601DA.")),
        ("xpt", "DATETIME16.", 86_400),
        ("dta", "%tdDD/NN/CCYY", 1),
        ("dta", "%tcDDmonCCYY_HH:MM", 86_400_000),
        ("sav", "EDATE10", 86_400),
        ("sav", "DATETIME17", 86_400),
    ],
)
def test_dates_in_any_display_format(tmp_path, suffix, form, step):
    first = (date(2024, 1, 1) - (date(1582, 10, 14) if suffix == "sav" else date(1960, 1, 1))).days
    table = pd.DataFrame({"id": 1, "day": (first + np.array([0.0, 14.0])) * step, "rna": [900, 80]})
    write = {
        "xpt": pyreadstat.write_xport,
        "dta": pyreadstat.write_dta,
        "sav": pyreadstat.write_sav,
    }
    path = tmp_path / f"visits.{suffix}"
    write[suffix](table.assign(art="2024-01-01"), path, variable_format={"day": form})
    assert Cohort(path, **ROLES | {"time_unit": "week"}, start="art").visits["time"].tolist() == [
        0,
        2,
    ]


@pytest.fixture(params=["sav", "dta"])
def labelled(request, tmp_path):
    """A cohort of three from coded columns, where -1 and -9 are declared missing."""

    def load(columns, labels, **keywords):
        table = pd.DataFrame({"id": [1, 2, 3], "day": 0, "rna": [900, 800, 700]} | columns)
        path, coded = tmp_path / f"visits.{request.param}", list(columns)
        if request.param == "sav":
            ranges = {name: [{"lo": -9, "hi": -1}] for name in coded}
            pyreadstat.write_sav(table, path, variable_value_labels=labels, missing_ranges=ranges)
        else:
            letters = {-1: "a", -9: "b"}
            pyreadstat.write_dta(
                table.replace(letters),
                path,
                variable_value_labels={
                    name: {letters.get(code, code): text for code, text in own.items()}
                    for name, own in labels.items()
                },
                missing_user_values={name: ["a", "b"] for name in coded},
            )
        return Cohort(path, **ROLES | keywords)

    return load


def test_labels_make_a_factor_in_the_order_of_its_codes(labelled):
    labels = {"arm": {1: "Placebo", 2: "Active", -9: "Unknown"}}
    arm = labelled({"arm": [2, -9, 1]}, labels).covariate("arm")
    assert arm.cat.categories.tolist() == ["Placebo", "Active"]
    assert arm.cat.codes.tolist() == [1, -1, 0]
    codes = labelled({"arm": [2, -9, 1]}, labels, use_codes=["arm"]).covariate("arm")
    np.testing.assert_array_equal(codes, [2, np.nan, 1])


@pytest.mark.parametrize(
    ("labels", "event", "expected"),
    [
        ({0: "Alive", 1: "Dead"}, "died", [False, True, False]),
        ({0: "Alive", 1: "Dead"}, {"died": "dead"}, [False, True, False]),
        ({0: "Alive", 1: "Dead"}, {"died": 1}, [False, True, False]),
        ({0: "Yes", 1: "No"}, "died", [True, False, True]),
    ],
)
def test_a_flag_is_read_by_its_label_or_its_code(labelled, labels, event, expected):
    cohort = labelled({"died": [0, 1, 0]}, {"died": labels}, event=event)
    assert cohort.subjects["event"].tolist() == expected


def test_an_undetectable_result_declared_missing_is_still_a_result(labelled):
    visits = labelled({"rna": [900, -1, -9]}, {"rna": {-1: "Undetectable", -9: "Not done"}}).visits
    np.testing.assert_allclose(10 ** visits["log10_viral_load"], [900, 50, np.nan])


def test_a_labelled_code_among_measurements_is_not_one(labelled):
    columns, labels = {"age": [31, 999, 45]}, {"age": {999: "Refused"}}
    with pytest.raises(DataError, match=r"'Refused'.*missing=.*use_codes="):
        labelled(columns, labels).covariate("age")
    for code in (999, "refused"):
        assert labelled(columns, labels, missing=[code]).covariate("age").mean() == 38
    with pytest.raises(DataError, match=r"'Baseline'.*use_codes="):
        labelled({"day": [0, 0, 7]}, {"day": {0: "Baseline"}})


def test_codes_that_share_a_label_stay_apart(labelled):
    cohort = labelled({}, {"id": {1: "AB", 2: "AB", 3: "CD"}})
    assert cohort.subjects["subject"].tolist() == ["AB (1)", "AB (2)", "CD"]


NA = -(2**31)


def r(values, **attributes):
    """A vector in R's serialisation format, which rdata cannot write with every class."""
    first = values[0]
    kind = {int: 13, float: 14, str: 16, bytes: 19, bool: 10}[type(first)]
    flags = kind | 512 * bool(attributes) | 256 * ("class_" in attributes)
    out = struct.pack(">ii", flags, len(values))
    for value in values:
        if kind == 16:
            out += r_text(value)
        else:
            out += value if kind == 19 else struct.pack(">d" if kind == 14 else ">i", value)
    for name, value in attributes.items():
        value = value if isinstance(value, bytes) else r(value)
        out += struct.pack(">ii", 1026, 1) + r_text(name.rstrip("_")) + value
    return out + struct.pack(">i", 254) * bool(attributes)


def r_text(text):
    raw = text.encode(errors="surrogateescape")
    return struct.pack(">ii", 9, len(raw)) + raw


def tibble(path, pack=gzip, **columns):
    frame = r(list(columns.values()), names=list(columns), class_=["tbl_df", "tbl", "data.frame"])
    path.write_bytes(pack.compress(b"X\n" + struct.pack(">iii", 2, 0x40400, 0x20300) + frame))
    return path


@pytest.mark.parametrize("pack", [gzip, bz2, lzma])
def test_r_classes(tmp_path, pack):
    big = np.array([2**53 + 1, 2**53 + 1, 2**53 + 2]).view(float).tolist()
    path = tibble(
        tmp_path / "visits.rds",
        pack,
        id=r(big, class_=["integer64"]),
        day=r([19_723.0, 19_737.0, 19_730.0], class_=["Date"]),
        art=r([1_704_063_600.0] * 3, class_=["POSIXct", "POSIXt"], tzone=["Europe/Paris"]),
        weeks=r([0.0, 2.0, 1.0], class_=["difftime"], units=["weeks"]),
        rna=r([2, 1, NA], levels=["<50", "98000"], class_=["factor"]),
        arm=r([2, NA, 1], levels=["Placebo", "Active"], class_=["ordered", "factor"]),
        sex=r([2.0, 2.0, 1.0], labels=r([1.0, 2.0], names=["M", "F"]), class_=["haven_labelled"]),
        died=r([True, True, NA]),
        age=r([0.5, 0.5, -1.0], dim=[3, 1]),
    )
    cohort = Cohort(path, **ROLES, start="art", event="died")
    assert cohort.subjects["subject"].tolist() == ["9007199254740993", "9007199254740994"]
    assert cohort.visits["time"].tolist() == [0, 14, 7]
    np.testing.assert_allclose(10 ** cohort.visits["log10_viral_load"], [98_000, 50, np.nan])
    assert cohort.covariate("arm").cat.categories.tolist() == ["Placebo", "Active"]
    assert cohort.covariate("arm").tolist() == ["Active", "Placebo"]
    assert cohort.covariate("sex").tolist() == ["F", "M"]
    assert cohort.covariate("age").tolist() == [0.5, -1]
    assert cohort.subjects["event"].tolist() == [True, pd.NA]
    assert Cohort(path, **ROLES | {"time": "weeks"}).visits["time"].tolist() == [0, 14, 7]


def test_r_text_in_an_unstated_encoding(tmp_path):
    site = "Lomé".encode("cp1252").decode(errors="surrogateescape")
    path = tibble(tmp_path / "subjects.rds", subject=r([1]), site=r([site]))
    with pytest.raises(DataError, match="encoding="):
        Cohort(subjects=path)
    assert Cohort(subjects=path, encoding="cp1252").covariate("site").tolist() == ["Lomé"]


def test_a_compact_r_sequence_is_not_expanded(tmp_path):
    def symbol(name):
        return struct.pack(">ii", 2, 1) + r_text(name)

    end = struct.pack(">i", 254)
    about = symbol("compact_intseq") + symbol("base") + struct.pack(">i", 2) + r([13]) + end
    sequence = struct.pack(">i", 238) + about + r([2e7, 1.0, 1.0]) + end
    with pytest.raises(DataError, match=r"subjects\.rds is over the limit of 10,000,000 rows"):
        Cohort(subjects=tibble(tmp_path / "subjects.rds", subject=sequence))


def test_a_workspace_with_several_tables(tmp_path):
    tables = {"old": plain(TABLE[:2]), "new": plain(TABLE)}
    rdata.write_rda(path := tmp_path / "study.rda", tables)
    with pytest.raises(DataError, match=r"any data frame of 'old', 'new'.*sheet="):
        Cohort(path, **ROLES)
    assert len(Cohort(path, **ROLES, sheet="new").visits) == 3
    # rdata cannot convert a function, which need not stop a table beside it.
    end = struct.pack(">i", 254)
    function = struct.pack(">ii", 1027, 253) + end + r([1.0])
    frame = r([r([7])], names=["subject"], class_=["data.frame"])
    named = [struct.pack(">ii", 1026, 1) + r_text(name) for name in "fd"]
    start = b"RDX2\nX\n" + struct.pack(">iii", 2, 0x40400, 0x20300)
    path.write_bytes(start + named[0] + function + named[1] + frame + end)
    assert Cohort(subjects=path).subjects["subject"].tolist() == ["7"]
    rdata.write_rda(path, {"n": np.ones(2)})
    with pytest.raises(DataError, match="holds no data frame"):
        Cohort(path, **ROLES)
