"""The saved-fit format: ArviZ's groups as they are, and one more group for all the rest.

netCDF has no missing integers, categories or mixed columns, and it restricts names. So a cohort's
columns go in as numbered arrays, with JSON that says how to put each table together again.
"""

import datetime
import json
import os
from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayeshiv.errors import DataError
from bayeshiv.files import replacing

if TYPE_CHECKING:
    from bayeshiv.results.fit import Fit

type Description = dict[str, Any]

FORMAT = 1
FORMAT_ATTRIBUTE = "bayeshiv_format"
GROUP = "bayeshiv"
# The attribute of a fit that records how its tables were read.
KEYWORDS = "data_keywords"
# Lists the attributes that netCDF could not hold as they were.
_AS_JSON = "bayeshiv_json_attributes"


def save(fit: "Fit", path: str | os.PathLike[str]) -> None:
    """Write a fit as one netCDF file. If that fails, any earlier file stays whole."""
    # A group that is worked out on demand would cost a fit to read, and `load` restores it.
    tree = fit.idata.filter(lambda node: "on_demand" not in node.attrs).copy()
    for node in tree.subtree:
        node.attrs = _storable(node.attrs)
    tree.attrs[FORMAT_ATTRIBUTE] = FORMAT
    tree[GROUP] = _description(fit)
    # Checksums turn a damaged file into an error. Draws are noise, and would not compress.
    encoding = {
        node.path: {
            name: {"fletcher32": True, "zlib": node.name == GROUP}
            for name, variable in node.data_vars.items()
            if variable.ndim and variable.size and variable.dtype.kind in "biuf"
        }
        for node in tree.subtree
    }
    with replacing(path) as scratch:
        # HDF5 recovers badly from a full disk, so it writes to memory and Python to the file.
        scratch.write_bytes(tree.to_netcdf(engine="h5netcdf", encoding=encoding))


def take_apart(tree: xr.DataTree) -> dict[str, Any]:
    """The `model` as a dict, `learned`, the cohort's `tables` and `settings`, and the `idata`."""
    group = tree.children[GROUP].to_dataset()
    cohort = json.loads(group["cohort"].values.tobytes())
    arrays = [group[f"array_{k}"].values for k in range(len(group.data_vars) - 1)]
    idata = tree.drop_nodes(GROUP)
    del idata.attrs[FORMAT_ATTRIBUTE]
    for node in idata.subtree:
        node.attrs = _restored(node.attrs)
        for variable in node.variables.values():
            variable.encoding = {}
    return {
        "model": json.loads(group.attrs["model"]),
        "learned": json.loads(group.attrs["learned"]),
        "tables": {name: _unpack_table(table, arrays) for name, table in cohort["tables"].items()},
        "settings": cohort["settings"],
        "idata": idata,
    }


def _description(fit: "Fit") -> xr.Dataset:
    tables, settings = fit.cohort.to_parts()
    _drop_telling_labels(tables)
    arrays: list[np.ndarray] = []
    packed = {name: _pack_table(table, arrays) for name, table in tables.items()}
    text = as_json({"tables": packed, "settings": settings})
    named = {f"array_{k}": array for k, array in enumerate(arrays)}
    named["cohort"] = np.frombuffer(text.encode(), np.uint8)
    return xr.Dataset(
        {name: (f"length_{len(array)}", array) for name, array in named.items()},
        attrs={"model": as_json(fit.model.to_dict()), "learned": as_json(fit.learned)},
    )


def _drop_telling_labels(tables: dict[str, pd.DataFrame]) -> None:
    """An index that has a name or holds dates is a column of the user's, which no model used."""
    for name, table in list(tables.items()):
        levels = [table.index.get_level_values(k) for k in range(table.index.nlevels)]
        if any(
            x.name is not None or x.inferred_type.startswith(("date", "period")) for x in levels
        ):
            tables[name], left = table.reset_index(drop=True), tables["left_out"]
            rows = left["row"].astype(object).mask(left["table"] == name, "not saved")
            tables["left_out"] = left.assign(row=rows)


def as_json(value: Any) -> str:
    def plain(other: Any) -> Any:
        if isinstance(other, Mapping):
            return dict(other)
        if isinstance(other, np.generic | np.ndarray):
            return other.tolist()
        raise TypeError(f"A saved fit cannot hold an attribute of type {type(other).__name__}.")

    return json.dumps(value, default=plain)


def _storable(attributes: Mapping[Any, Any]) -> dict[Any, Any]:
    def native(value: Any) -> bool:
        return isinstance(value, str | float) or (type(value) is int and abs(value) < 2**63)

    others = {name: as_json(value) for name, value in attributes.items() if not native(value)}
    return {**attributes, **others} | ({_AS_JSON: as_json(list(others))} if others else {})


def _restored(attributes: Mapping[Any, Any]) -> dict[Any, Any]:
    plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in attributes.items()}
    others = json.loads(plain.pop(_AS_JSON, "[]"))
    return plain | {name: json.loads(plain[name]) for name in others}


def _pack_table(table: pd.DataFrame, arrays: list[np.ndarray]) -> Description:
    """Add the table's arrays to `arrays`, and return the description that refers to them."""
    return {
        "index": _pack_index(table.index, arrays),
        "names": _pack_index(table.columns, arrays),
        "columns": [_pack(column, arrays) for _, column in table.items()],
    }


def _unpack_table(description: Description, arrays: list[np.ndarray]) -> pd.DataFrame:
    """The table that `_pack_table` took apart."""
    index = _unpack_index(description["index"], arrays)
    columns = {k: _unpack(column, arrays) for k, column in enumerate(description["columns"])}
    table = pd.DataFrame(columns, index=pd.RangeIndex(len(index))).set_axis(index)
    return table.set_axis(_unpack_index(description["names"], arrays), axis=1)


def _pack_index(index: pd.Index, arrays: list[np.ndarray]) -> Description:
    names = [_plain(name) for name in index.names]
    if isinstance(index, pd.RangeIndex):
        return {"names": names, "range": [index.start, index.stop, index.step]}
    levels = [_pack(index.get_level_values(k), arrays) for k in range(index.nlevels)]
    return {"names": names, "levels": levels, "multiple": isinstance(index, pd.MultiIndex)}


def _unpack_index(description: Description, arrays: list[np.ndarray]) -> pd.Index:
    names = [_value(name) for name in description["names"]]
    if "range" in description:
        return pd.RangeIndex(*description["range"], name=names[0])
    levels = [_unpack(level, arrays) for level in description["levels"]]
    if description["multiple"]:
        return pd.MultiIndex.from_arrays(levels, names=names)
    return pd.Index(levels[0], dtype=levels[0].dtype, name=names[0], tupleize_cols=False)


def _pack(column: pd.Series | pd.Index, arrays: list[np.ndarray]) -> Description:
    dtype, values = column.dtype, column.array
    description: Description = {"dtype": str(dtype)}
    if isinstance(dtype, pd.CategoricalDtype):
        description |= {"categories": _pack(dtype.categories, arrays), "ordered": dtype.ordered}
        array = values.codes
    elif isinstance(dtype, np.dtype) and dtype.kind in "biufmM":
        # Raw bits, which no reader takes for a fill value or a calendar.
        array = np.ascontiguousarray(column.to_numpy()).view(f"i{dtype.itemsize}")
    else:
        # Among objects, 1, 1.0 and True would count as one value, and so would None and NaN.
        codes, distinct = (
            (np.arange(len(values)), values)
            if pd.api.types.is_object_dtype(dtype)
            else pd.factorize(values, use_na_sentinel=False)
        )
        merged, texts = pd.factorize(np.array([json.dumps(_plain(x)) for x in distinct], object))
        description["values"] = [json.loads(text) for text in texts]
        array = merged[codes]
    arrays.append(array)
    return description | {"array": len(arrays) - 1}


def _unpack(description: Description, arrays: list[np.ndarray]) -> pd.Series:
    array, dtype = arrays[description["array"]], description["dtype"]
    if "categories" in description:
        categories = _unpack(description["categories"], arrays)
        levels = pd.Index(categories, dtype=categories.dtype, tupleize_cols=False)
        return pd.Series(pd.Categorical.from_codes(array, levels, description["ordered"]))
    if "values" in description:
        values = pd.Series([_value(plain) for plain in description["values"]], dtype=object)
        return values.astype(dtype).take(array).reset_index(drop=True)
    return pd.Series(array.view(dtype))


def _plain(value: Any) -> Any:
    """A value as JSON holds it: itself, or a list of its kind and its parts."""
    match value:
        case None | bool() | int() | str():
            return value
        case float() | np.floating():
            return float(value) if np.isfinite(value) else ["float", str(value)]
        case np.integer() | np.bool_():
            return value.item()
        case _ if value is pd.NA or value is pd.NaT:
            return ["NA" if value is pd.NA else "NaT"]
        case tuple():
            return ["tuple", *map(_plain, value)]
        case datetime.datetime() | np.datetime64():
            return ["timestamp", pd.Timestamp(value).isoformat()]
        case datetime.timedelta() | np.timedelta64():
            return ["timedelta", pd.Timedelta(value).isoformat()]
        case datetime.date() | datetime.time() | Decimal():
            return [type(value).__name__, str(value)]
        case pd.Interval():
            return ["interval", _plain(value.left), _plain(value.right), value.closed]
        case pd.Period():
            return ["period", str(value), value.freqstr]
    raise DataError(
        f"A saved fit cannot hold the cohort's values of type {type(value).__name__}. "
        "Turn that column, or the table's index, into text or numbers and fit again."
    )


_MAKERS: dict[str, Any] = {
    "float": float,
    "NA": lambda: pd.NA,
    "NaT": lambda: pd.NaT,
    "tuple": lambda *parts: parts,
    "timestamp": pd.Timestamp,
    "timedelta": pd.Timedelta,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "Decimal": Decimal,
    "interval": pd.Interval,
    "period": pd.Period,
}


def _value(plain: Any) -> Any:
    return _MAKERS[plain[0]](*map(_value, plain[1:])) if isinstance(plain, list) else plain
