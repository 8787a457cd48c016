import hashlib
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

from bayeshiv import Cohort, DataError, datasets
from bayeshiv.datasets import real

CONTENTS = b"ID,T,VL\n1,0,5000\n1,7,300\n"


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """No test here may reach the real host, even if a patch below stops taking effect."""
    resolve = socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host != "127.0.0.1":
            pytest.fail(f"A test tried to reach {host}.")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def host(monkeypatch, tmp_path):
    """A loopback server in place of the real host, with a made-up file and an empty cache."""
    state = SimpleNamespace(body=CONTENTS, status=200, requests=[], cache=tmp_path / "cache")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            self.send_response(state.status)
            self.end_headers()
            self.wfile.write(state.body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        entry = ("pinned/acute.csv", hashlib.sha256(CONTENTS).hexdigest())
        monkeypatch.setattr(real, "_HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(real, "_cache", lambda: state.cache)
        monkeypatch.setitem(real._FILES, "siv_acute.csv", entry)
        monkeypatch.delenv("BAYESHIV_DATA", raising=False)
        yield state
        server.shutdown()


def test_a_file_is_downloaded_once(host):
    assert real.siv_acute()["VL"].tolist() == [5000, 300]
    assert real.siv_acute()["VL"].tolist() == [5000, 300]
    assert host.requests == ["/pinned/acute.csv"]


def test_a_damaged_cache_is_downloaded_again(host):
    real.siv_acute()
    (host.cache / "siv_acute.csv").write_bytes(CONTENTS[:-3])
    assert real.siv_acute()["VL"].tolist() == [5000, 300]


def test_a_wrong_download_is_not_kept(host):
    host.body = b"<html>Sign in</html>"
    with pytest.raises(DataError, match="SHA-256 differs"):
        real.siv_acute()
    assert not list(host.cache.iterdir())


def test_a_missing_address_says_how_to_work_offline(host):
    host.status = 404
    with pytest.raises(DataError, match=r"Could not download.*BAYESHIV_DATA"):
        real.siv_acute()


def test_no_connection_says_how_to_work_offline(host, monkeypatch):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        monkeypatch.setattr(real, "_HOST", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(DataError, match=r"Could not download.*BAYESHIV_DATA"):
            real.siv_acute()


def test_a_local_folder_is_checked_and_nothing_is_downloaded(host, monkeypatch, tmp_path):
    monkeypatch.setenv("BAYESHIV_DATA", str(tmp_path))
    with pytest.raises(DataError, match=r"Cannot read .*siv_acute\.csv"):
        real.siv_acute()
    (tmp_path / "siv_acute.csv").write_bytes(CONTENTS + b"2,0,1\n")
    with pytest.raises(DataError, match="not the published file"):
        real.siv_acute()
    (tmp_path / "siv_acute.csv").write_bytes(CONTENTS)
    assert len(real.siv_acute()) == 2
    assert not host.requests


def test_importing_loads_nothing_heavy():
    code = (
        "import sys, bayeshiv.cohort, bayeshiv.datasets.real\n"
        "assert not {'pooch', 'rdata', 'scipy', 'xarray', 'pymc', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture(params=["frame", "original", "file"])
def load(request, real_data, tmp_path):
    """A real data set as it is returned, as it was published, or saved as CSV."""

    def load(name):
        if request.param == "original":
            return real._locate(next(file for file in real._FILES if file.startswith(f"{name}.")))
        table = getattr(datasets, name)()
        if request.param == "frame":
            return table
        table.to_csv(tmp_path / f"{name}.csv", index=False)
        return tmp_path / f"{name}.csv"

    return load


def test_actg315(load):
    roles = {"subject": "Patid", "time": "Day", "time_unit": "day", "cd4": "CD4"}
    roles["log10_viral_load"] = "log10.RNA."
    cohort = Cohort(load("actg315"), **roles, limit=100, window=(0, 91))
    assert (len(cohort.visits), len(cohort.subjects)) == (329, 46)
    assert cohort.visits.query("below")["log10_viral_load"].tolist() == [2.0] * 29
    assert cohort.subjects["subject"][0] == "1"
    with pytest.raises(DataError, match="40 values pile up at 50"):
        Cohort(load("actg315"), **roles)
    with pytest.raises(DataError, match="40 values lie exactly at the limit"):
        Cohort(load("actg315"), **roles, limit=50)


def test_uti(load):
    roles = {"subject": "Patid", "time": "Days.after.TI", "time_unit": "day", "viral_load": "RNA"}
    visits = Cohort(load("uti"), **roles, below={"RNAcens": 1}, above={"RNAcens": 2}).visits
    assert (len(visits), visits["subject"].nunique()) == (373, 72)
    assert visits.query("below")["limit"].value_counts().to_dict() == {50: 23, 400: 3}
    assert visits.query("above")["upper_limit"].tolist() == [750_000] * 7
    assert visits["log10_viral_load"].count() == 362
    with pytest.raises(DataError, match="Say which one is meant"):
        Cohort(load("uti"), **roles, below="RNAcens")


def test_siv(load):
    cohort = Cohort(
        load("siv_acute"),
        rebound=load("siv_rebound"),
        subject="ID",
        time="T",
        start="StartART",
        time_unit="day",
        viral_load="VL",
        limit=50,
        below="CC",
    )
    timeline = cohort.timeline()
    assert timeline.groupby("phase")["subject"].nunique().tolist() == [25, 13]
    assert timeline.groupby("phase")["below"].sum().tolist() == [96, 54]
    assert cohort.visits["time"][:3].tolist() == [-3, 0, 4]
    assert cohort.rebound["time"][:3].tolist() == [0, 3, 7]
    assert cohort.covariate("StartART").notna().sum() == 25


def test_ddi_ddc(load):
    roles = {"subject": "patient", "time": "obstime", "time_unit": "month"}
    cohort = Cohort(load("ddi_ddc"), **roles, sqrt_cd4="CD4", event="death", event_time="Time")
    assert (len(cohort.visits), len(cohort.subjects)) == (1405, 467)
    assert cohort.subjects["event"].sum() == 188
    assert cohort.visits["cd4"][0] == pytest.approx(114)
    with pytest.raises(DataError, match="square root"):
        Cohort(load("ddi_ddc"), **roles, cd4="CD4")


def test_macs_cd4(load):
    cohort = Cohort(load("macs_cd4"), subject="person", time_unit="year", cd4="cd4")
    assert (len(cohort.visits), len(cohort.subjects)) == (2376, 369)
    assert cohort.covariate("age")[0] == pytest.approx(6.57)


def test_actg175(load):
    cohort = Cohort(
        subjects=load("actg175"),
        subject="pidnum",
        event="cens",
        event_time="days",
        baseline_cd4="cd40",
    )
    assert (len(cohort.subjects), cohort.subjects["event"].sum()) == (2139, 521)
    assert cohort.covariate("cd496").count() == 1342
