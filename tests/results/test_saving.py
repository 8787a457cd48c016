import datetime
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import bayeshiv as bh
from bayeshiv.results.saving import save, take_apart


def round_trip(path, table, attributes=None):
    fit = SimpleNamespace(
        model=bh.ViralDecay(),
        cohort=SimpleNamespace(to_parts=lambda: ({"visits": table}, {})),
        idata=xr.DataTree(xr.Dataset(attrs=attributes)),
        learned={},
    )
    save(fit, path / "fit.nc")
    with xr.open_datatree(path / "fit.nc", engine="h5netcdf") as tree:
        return take_apart(tree.load())


COLUMNS = {
    "float": [0.1, np.nan, np.inf],
    "netCDF's fill value": [9.969209968386869e36, 0.0, -1.0],
    "bool": [True, False, True],
    "nullable": pd.array([1, None, 3], dtype="Int64"),
    "text / µL": pd.array(["007", None, ""], dtype="str"),
    "mixed": pd.array([1, "1", None], dtype=object),
    "ordered": pd.Categorical(["b", None, "a"], ["b", "a", "unused"], ordered=True),
    "bands": pd.cut([20, 35, 70], [0, 30, 100]),
    "dates": pd.to_datetime(["2020-01-31", None, "2021-02-01"]),
    "zoned": pd.to_datetime(["2020-01-31", None, "2021-07-01"]).tz_localize("UTC"),
    "date objects": [datetime.date(2020, 1, 31), None, datetime.date(2021, 2, 1)],
}


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(2, 5),
        pd.Index(["a", "a", "b"]),
        pd.MultiIndex.from_arrays([["a", "a", "b"], [1, 2, 1]]),
    ],
)
def test_tables_come_back_with_their_values_types_and_labels(tmp_path, index):
    table = pd.DataFrame(COLUMNS).set_axis(index)
    back = round_trip(tmp_path, table)["tables"]["visits"]
    pd.testing.assert_frame_equal(back, table, check_exact=True)


def test_an_empty_table_keeps_its_columns(tmp_path):
    table = pd.DataFrame(COLUMNS).iloc[:0]
    pd.testing.assert_frame_equal(round_trip(tmp_path, table)["tables"]["visits"], table)


def test_attributes_that_netcdf_lacks_come_back(tmp_path):
    attributes = {"flag": True, "none": None, "nested": {"a": [1]}, "big": 2**70, "seconds": 0.5}
    assert round_trip(tmp_path, pd.DataFrame(), attributes)["idata"].attrs == attributes


def test_an_object_that_would_need_pickle_is_refused(tmp_path):
    with pytest.raises(bh.DataError, match="type set"):
        round_trip(tmp_path, pd.DataFrame({"a": [{1}]}))
    assert not list(tmp_path.iterdir())


VALUES = {
    "float64": st.floats(),
    "Int64": st.none() | st.integers(-(2**63), 2**63 - 1),
    "boolean": st.none() | st.booleans(),
    "str": st.none() | st.text(),
    "category": st.none() | st.text(max_size=2),
    "object": st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.dates(),
    "datetime64[us]": st.none() | st.datetimes(),
}


@st.composite
def tables(draw):
    size = draw(st.integers(0, 4))

    def column(values):
        return draw(st.lists(values, min_size=size, max_size=size))

    kinds = draw(st.dictionaries(st.text(), st.sampled_from(list(VALUES)), min_size=1, max_size=4))
    columns = {name: pd.Series(column(VALUES[kind]), dtype=kind) for name, kind in kinds.items()}
    return pd.DataFrame(columns).set_axis(pd.Index(column(st.integers(0, 9)), dtype=int))


@settings(max_examples=20)
@given(tables())
def test_any_table_comes_back_the_same(tmp_path_factory, table):
    back = round_trip(tmp_path_factory.getbasetemp(), table)["tables"]["visits"]
    pd.testing.assert_frame_equal(back, table, check_exact=True)
    assert back.map(type).equals(table.map(type))
