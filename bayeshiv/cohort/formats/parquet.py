"""Parquet files."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from bayeshiv.cohort.formats.request import Request, check_bytes, check_shape
from bayeshiv.cohort.formats.stored import Column, stored_table
from bayeshiv.cohort.table import Table


def read_parquet(request: Request) -> Table:
    """The table in a file. An index that pandas saved under a name is a column like any other."""
    with request.opening("a Parquet file"), pyarrow.parquet.ParquetFile(request.path) as file:
        about = file.metadata
        check_shape(request.path.name, about.num_rows, about.num_columns)
        size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        check_bytes(request.path.name, size, " once unpacked")
        table = file.read()
        names = [name for name in table.column_names if not name.startswith("__index_level_")]
        columns = [Column(_cells(table[name])) for name in names]
        # pandas keeps a RangeIndex in the metadata alone, even when it is the identifier.
        for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
            if isinstance(index, dict) and index["name"] not in (None, *names):
                names.append(str(index["name"]))
                values = range(index["start"], index["stop"], index["step"])
                columns.append(Column(pd.Series(values)))
    return stored_table(names, columns, request)


def _cells(column: pa.ChunkedArray) -> pd.Series:
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_binary(column.type):  # text, from programs that do not mark it as such
        column = column.cast(pa.string())
    return column.to_pandas(date_as_object=False)
