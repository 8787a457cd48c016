"""R data: one object (.rds) or a workspace (.rda, .RData)."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import rdata
from dateutil.tz import tzlocal

from bayeshiv.cohort.formats.layout import check_names_differ
from bayeshiv.cohort.formats.request import Request, check_shape
from bayeshiv.cohort.formats.stored import Column, stored_table
from bayeshiv.cohort.table import Table
from bayeshiv.errors import DataError

type Attributes = Mapping[str, Any]

_SECONDS = {"secs": 1, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}


@dataclass(frozen=True)
class _Frame:
    names: list[str]
    columns: Mapping[str, Any]


def read_r(request: Request) -> Table:
    """The data frame in a file, with its factors, dates and durations."""
    data = request.contents()
    remedy = "In R, save the data frame alone with saveRDS()."
    with request.opening("R data", remedy), warnings.catch_warnings():
        # rdata warns of each class that it passes over, such as a tibble's.
        warnings.simplefilter("ignore", UserWarning)
        warnings.filterwarnings("error", "Exception while decoding")
        parsed = rdata.parser.parse_data(data, altrep_constructor_dict=_sequences(request))
        encoding = request.encoding or parsed.extra.encoding or "utf-8"
        try:
            frames = {
                name or request.sheet or "": rdata.conversion.convert(
                    item, _CLASSES, default_encoding=encoding
                )
                for name, item in _data_frames(parsed.object, encoding)
            }
        except UserWarning:
            raise DataError(
                f"{request.path.name} holds text that is not {encoding}. Name the encoding of the "
                'computer that saved it, as in encoding="cp1252".'
            ) from None
        frame = frames[request.choose({k: v.names for k, v in frames.items()}, "data frame")]
        check_names_differ(frame.names, request.name)
        columns = {name: _column(frame.columns[name]) for name in frame.names}
    kept = {name: column for name, column in columns.items() if column is not None}
    return stored_table(list(kept), list(kept.values()), request)


def _data_frames(saved: Any, encoding: str) -> Iterator[tuple[str, Any]]:
    """The data frames by name. The rest of a workspace may be more than rdata can convert."""

    def pairs(node: Any) -> Iterator[tuple[str, Any]]:
        while node is not None and node.info.type.name == "LIST":
            yield rdata.conversion.convert(node.tag, default_encoding=encoding), node.value[0]
            node = node.value[1]

    for name, item in pairs(saved) if saved.info.type.name == "LIST" else [("", saved)]:
        classes = dict(pairs(item.attributes)).get("class")
        if classes is not None and "data.frame" in rdata.conversion.convert(classes):
            yield name, item


def _sequences(request: Request) -> dict[bytes, Callable[[Any], Any]]:
    """R stores 1:n as three numbers, so a small file can stand for a huge table."""
    known = dict(rdata.parser.DEFAULT_ALTREP_MAP)

    def bounded(expand: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def checked(state: Any) -> Any:
            check_shape(request.path.name, int(state.value[0]))
            return expand(state)

        return checked

    return known | {name: bounded(known[name]) for name in (b"compact_intseq", b"compact_realseq")}


def _column(values: Any) -> Column | None:
    """A vector as a column. Lists, matrices and nested tables cannot be covariates."""
    if isinstance(values, Column):
        return values
    if not hasattr(values, "shape") or values.shape[1:] not in ((), (1,)):
        return None
    return Column(_series(values))


def _series(values: Any) -> pd.Series:
    if np.ma.is_masked(values):
        kind = object if values.dtype.kind == "b" else float
        return pd.Series(values.astype(kind).filled(np.nan).ravel())
    cells = pd.Series(np.asarray(values).ravel())
    return cells.astype("int64") if cells.dtype.kind == "i" else cells


def _factor(values: Any, attributes: Attributes) -> Column:
    levels = pd.Series(attributes["levels"], dtype="str")
    codes = _series(values).fillna(0).to_numpy(int) - 1
    kind = pd.CategoricalDtype(levels.dropna().unique())
    return Column(pd.Series(levels.array.take(codes, allow_fill=True)).astype(kind))


def _date(values: Any, _: Attributes) -> Column:
    return Column(_moments(_series(values) * 86_400))


def _datetime(values: Any, attributes: Attributes) -> Column:
    """Without a zone of its own, R shows a time in that of the computer."""
    zone = str(next(iter(attributes.get("tzone", [])), "")) or tzlocal()
    moments = _moments(_series(values)).dt.tz_localize("UTC").dt.tz_convert(zone)
    return Column(moments.dt.tz_localize(None))


def _moments(seconds: pd.Series) -> pd.Series:
    # The earliest of no dates is infinite in R.
    return pd.to_datetime(seconds.where(np.isfinite(seconds)), unit="s")


def _duration(values: Any, attributes: Attributes) -> Column:
    return Column(pd.to_timedelta(_series(values) * _SECONDS[attributes["units"][0]], unit="s"))


def _integer64(values: Any, _: Attributes) -> Column:
    """bit64 keeps integers in the bits of doubles, with the lowest for NA."""
    integers = pd.Series(np.asarray(values, "float64").view("int64"))
    return Column(integers.mask(integers == np.iinfo("int64").min))


def _labelled(values: Any, attributes: Attributes) -> Column:
    """A column that haven read from SPSS or Stata."""
    labels = {}
    if (named := attributes.get("labels")) is not None:
        labels = dict(zip(named.to_numpy().tolist(), named["dim_0"].values.tolist(), strict=True))
    spans = [(code, code) for code in attributes.get("na_values", [])]
    spans += [tuple(attributes["na_range"])] if "na_range" in attributes else []
    return Column(_series(values), labels, lambda code: any(a <= code <= b for a, b in spans))


_CLASSES: dict[Any, Any] = {
    "data.frame": lambda columns, about: _Frame([str(name) for name in about["names"]], columns),
    "factor": _factor,
    "Date": _date,
    "POSIXct": _datetime,
    "difftime": _duration,
    "integer64": _integer64,
    "haven_labelled": _labelled,
}
