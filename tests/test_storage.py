import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayeshiv as bh


@pytest.fixture(scope="module")
def fit():
    model = bh.ViralDecay(
        covariance="diagonal",
        covariates={"lambda1": "arm"},
        priors={"P1": bh.Prior("Normal", mu=11.5, sigma=2)},
    )
    return model.fit(bh.datasets.simulated_decay(20), seed=1, progress=False)


@pytest.fixture(scope="module")
def saved(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    fit.save(path)
    return path


@pytest.fixture
def copy(saved, tmp_path):
    return Path(shutil.copy(saved, tmp_path))


def test_a_loaded_fit_is_the_saved_one(fit, saved):
    loaded = bh.load(saved)
    assert loaded.model == fit.model
    assert loaded.learned == fit.learned
    assert repr(loaded.cohort) == repr(fit.cohort)
    xr.testing.assert_identical(loaded.idata, fit.idata)


def test_it_predicts_identically_in_a_new_process(fit, saved, tmp_path):
    code = (
        "import sys, numpy, bayeshiv as bh; fit = bh.load(sys.argv[1]); "
        "tables = fit.predict(), fit.predict(bh.datasets.simulated_decay(4, seed=2), seed=3); "
        "numpy.save(sys.argv[2], numpy.vstack([t.select_dtypes('number') for t in tables]))"
    )
    subprocess.run([sys.executable, "-c", code, saved, tmp_path / "p.npy"], check=True)
    tables = fit.predict(), fit.predict(bh.datasets.simulated_decay(4, seed=2), seed=3)
    expected = np.vstack([table.select_dtypes("number") for table in tables])
    assert np.isfinite(expected).all()
    assert np.array_equal(np.load(tmp_path / "p.npy"), expected)


def test_arviz_opens_the_file_as_it_is(fit, saved):
    import arviz as az

    with az.from_netcdf(saved) as idata:
        assert idata.attrs["bayeshiv_format"] == 1
        summary = az.summary(idata, var_names=["lambda1"], kind="stats", round_to="none")
    assert summary.loc["lambda1", "mean"] == pytest.approx(fit.summary()["estimate"]["lambda1"])


def test_a_loaded_fit_can_be_saved_over_its_file_and_rerun(fit, copy):
    bh.load(copy).save(copy)
    loaded = bh.load(copy)
    again = loaded.model.fit(loaded.cohort, seed=1, progress=False)
    pd.testing.assert_frame_equal(again.draws(), fit.draws())


def test_a_failed_write_leaves_the_old_file_whole(fit, copy, monkeypatch):
    def half(path, data):
        with path.open("wb") as file:
            file.write(data[: len(data) // 2])
        raise OSError(28, "No space left on device")

    before = copy.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", half)
    with pytest.raises(OSError, match="No space"):
        fit.save(copy)
    assert copy.read_bytes() == before
    assert list(copy.parent.iterdir()) == [copy]


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_truncated_file_is_refused(copy, share):
    whole = copy.read_bytes()
    copy.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(bh.DataError, match="damaged or was cut short"):
        bh.load(copy)


def test_a_changed_draw_is_noticed(fit, copy):
    damaged = bytearray(copy.read_bytes())
    damaged[damaged.index(fit.draws()["P1"].to_numpy()[:4].tobytes()) + 6] ^= 1
    copy.write_bytes(damaged)
    with pytest.raises(bh.DataError, match="damaged"):
        bh.load(copy)


def test_foreign_and_missing_files_are_refused(fit, tmp_path):
    fit.idata.to_netcdf(tmp_path / "arviz.nc", engine="h5netcdf")
    (tmp_path / "pickle.nc").write_bytes(pickle.dumps({"posterior": 1}))
    for name in ("arviz.nc", "pickle.nc"):
        with pytest.raises(bh.DataError, match="not a fit saved by bayeshiv"):
            bh.load(tmp_path / name)
    with pytest.raises(bh.DataError, match="Cannot read"):
        bh.load(tmp_path / "absent.nc")


def test_a_newer_format_or_model_asks_for_an_upgrade(copy):
    with h5py.File(copy, "r+") as file:
        file["bayeshiv"].attrs["model"] = '{"type": "FutureModel"}'
    with pytest.raises(bh.DataError, match=r"cannot read\. Upgrade"):
        bh.load(copy)
    with h5py.File(copy, "r+") as file:
        file.attrs["bayeshiv_format"] = 2
    with pytest.raises(bh.DataError, match="format 2, from a newer"):
        bh.load(copy)


def test_a_kill_while_writing_leaves_the_old_file_whole(copy):
    code = (
        "import sys, time; from bayeshiv.files import replacing\n"
        "with replacing(sys.argv[1]) as scratch:\n"
        "    scratch.write_bytes(b'half'); print(flush=True); time.sleep(60)"
    )
    before = copy.read_bytes()
    with subprocess.Popen([sys.executable, "-c", code, copy], stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        writer.kill()
    assert copy.read_bytes() == before
    assert len(list(copy.parent.iterdir())) == 2
