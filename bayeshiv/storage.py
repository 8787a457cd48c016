"""Loading saved fits and exports. `bayeshiv.results.saving` and `.export` define the formats."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from bayeshiv.cohort import Cohort
from bayeshiv.errors import DataError
from bayeshiv.families import model_from_dict
from bayeshiv.families.description import check_number
from bayeshiv.families.scoring import with_log_likelihood
from bayeshiv.results import Fit, Model, saving
from bayeshiv.results import export as exports
from bayeshiv.results.export import Export

FEWEST = 5
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_START_BYTES = 256
# The models that can predict without their patients.
_EXPORTS = {
    "FailureRisk": ("risk.export", "RiskExport"),
    "CD4Triage": ("triage.export", "TriageExport"),
}


def export(fit: Fit, path: str | os.PathLike[str] | None = None, *, fewest: int = FEWEST) -> Export:
    """A risk or triage fit with no patient rows, for `predict` and `calculator`.

    Parameters
    ----------
    fit : Fit
        Of `FailureRisk` or `CD4Triage`.
    path : path, optional
        A JSON file to write, which `load` and `bayeshiv predict` read.
    fewest : int
        Each summary of the predictors pools at least this many subjects, and a factor level that
        fewer have is refused.
    """
    if not isinstance(fit, Fit):
        raise DataError(f"Give the result of model.fit, not a {type(fit).__name__}.")
    check_number("fewest", fewest, 1, whole=True)
    made = _export_type(fit.model).of(fit, fewest)
    if path is not None:
        made.save(path)
    return made


def _export_type(model: Model) -> type[Export]:
    if (name := model.to_dict()["type"]) not in _EXPORTS:
        raise DataError(
            f"Only fits of {' and '.join(_EXPORTS)} have an export or a calculator. To share "
            f"the results of {name}, write a report."
        )
    module, kind = _EXPORTS[name]
    return getattr(import_module(f"bayeshiv.families.{module}"), kind)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a `Fit` that `Fit.save` wrote, or an `Export`. The file is read whole, and runs no code.

    Raises
    ------
    DataError
        If the file is missing, damaged, not a saved fit, or from a newer bayeshiv.
    """
    path = Path(path).expanduser()
    try:
        with path.open("rb") as file:
            start = file.read(_START_BYTES)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    if _SIGNATURE.startswith(start[: len(_SIGNATURE)]):
        return _load_fit(path)
    # An editor may have indented an export, but its checksum holds it to its order.
    key = exports.FORMAT_KEY.encode()
    if key in start or (b'{"' + key).startswith(start):
        return _load_export(path)
    raise _foreign(path)


def _load_fit(path: Path) -> Fit:
    with _damage_refused(path):
        with h5py.File(path) as file:
            if (version := file.attrs.get(saving.FORMAT_ATTRIBUTE)) is None:
                raise _foreign(path)
        _refuse_newer(path, np.ravel(version)[0], saving.FORMAT)
        with xr.open_datatree(path, engine="h5netcdf") as tree:
            parts = saving.take_apart(tree.load())
        cohort = Cohort.from_parts(parts["tables"], parts["settings"])
        parts["idata"]["posterior"]
    model = _model(path, parts["model"])
    return with_log_likelihood(model.fit_type(model, cohort, parts["idata"], parts["learned"]))


def _load_export(path: Path) -> Export:
    with _damage_refused(path):
        parts = json.loads(path.read_bytes())
        _refuse_newer(path, parts[exports.FORMAT_KEY], exports.FORMAT)
        given = {field.name: parts[field.name] for field in fields(Export)}
        if parts[exports.CHECKSUM_KEY] != exports.checksum(given):
            raise ValueError("The checksum does not match.")
    model = _model(path, given.pop("model"))
    return _export_type(model)(model, **given)


def _foreign(path: Path) -> DataError:
    return DataError(
        f"{path.name} is not a fit saved by bayeshiv. Write one with fit.save() or bh.export()."
    )


@contextmanager
def _damage_refused(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except (OSError, RuntimeError, LookupError, TypeError, ValueError) as error:
        raise DataError(
            f"{path.name} is damaged or was cut short. Copy it again, or fit and save again."
        ) from error


def _refuse_newer(path: Path, version: int, known: int) -> None:
    if version > known:
        raise DataError(
            f"{path.name} is in format {version}, from a newer bayeshiv; this one reads format "
            f"{known}. Upgrade bayeshiv."
        )


def _model(path: Path, description: Mapping[str, Any]) -> Model:
    try:
        return model_from_dict(description)
    except DataError as error:
        raise DataError(
            f"{path.name} holds a model that this version of bayeshiv cannot read. Upgrade "
            f"bayeshiv. ({error})"
        ) from None
