"""Every kind of job gives the same numbers wherever it runs."""

import os
import pickle
import subprocess
import sys
import time
import warnings
from functools import cache
from pathlib import Path

import distributed
import pandas as pd
import pytest

import bayeshiv as bh
from bayeshiv.parallel import as_completed, in_order

QUIET = {"seed": 1, "progress": False}
DECAY = bh.ViralDecay(covariance="diagonal", covariates={"lambda1": "arm"})
GRID = bh.AdditiveQuantile("sqrt(cd4) ~ s(time) + art + (1 | subject)", [0.25, 0.5])
RISK = bh.FailureRisk("failed ~ adherence + discontinued + cd4", imputations=2)


@cache
def risk_fit():
    return RISK.fit(bh.datasets.simulated_failure(subjects=600), **QUIET)


def bootstrap(workers):
    return RISK.reference(risk_fit().cohort, bootstrap=280, workers=workers, **QUIET).replicates


def grid(workers):
    # With a bar, which must not follow the jobs to their workers.
    cohort = bh.datasets.simulated_caprisa(30)
    return GRID.fit(cohort, seed=1, chains=2, draws=20, ess=1, workers=workers).summary()


def folds(workers):
    return bh.cross_validate(risk_fit(), folds=3, workers=workers, **QUIET).table


def reruns(workers):
    return bh.sensitivity(risk_fit(), ["tighter", "wider"], workers=workers, progress=False).table


def study(workers):
    design, methods = bh.datasets.simulated_decay(12), {"short": bh.Method(draws=20, ess=1)}
    options = {"methods": methods, "replicates": 4, "workers": workers}
    return bh.simulation_study(DECAY, design, **options, **QUIET).replicates


KINDS = [bootstrap, grid, folds, reruns, study]


def run(kind, workers):
    with warnings.catch_warnings(action="ignore", category=bh.ConvergenceWarning):
        return kind(workers)


alone = cache(lambda kind: run(kind, 1))


def assert_as_alone(kind, found):
    pd.testing.assert_frame_equal(found, alone(kind), check_exact=True)


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 2, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(host="127.0.0.1", silence_logs=50, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize("kind", KINDS)
def test_a_dask_cluster_gives_the_same_numbers(kind, client):
    with distributed.get_task_stream(client) as stream:
        assert_as_alone(kind, run(kind, client))
    assert sum("call_on_cluster" in task["key"] for task in stream.data) > 1


def test_a_worker_killed_midway_changes_nothing(client, tmp_path):
    class Killer(distributed.WorkerPlugin):
        """Ends one worker, once, as it finishes a job and before it can hand over the result."""

        def transition(self, key, start, finish, **details):
            if "call_on_cluster" in key and start == "executing":
                try:
                    (tmp_path / "killed").touch(exist_ok=False)
                except FileExistsError:
                    return
                os._exit(1)

    before = set(client.run(os.getpid).values())
    client.register_plugin(Killer(), name="killer")
    assert_as_alone(study, run(study, client))
    client.wait_for_workers(2)
    assert len(before - set(client.run(os.getpid).values())) == 1


def test_an_error_or_ctrl_c_leaves_the_cluster_idle_and_fit_for_use(client, tmp_path):
    def job(k):
        (tmp_path / str(k)).touch()
        time.sleep(0.05)
        return k

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(ZeroDivisionError):
        in_order(lambda x: 1 / x, [1, 0], workers=client)
    with pytest.raises(KeyboardInterrupt):
        list(as_completed(job, range(200), workers=client, progress=interrupt))
    assert in_order(abs, [-1, -2], workers=client) == [1, 2]
    assert len([*tmp_path.iterdir()]) < 100


SCRIPT = """
import multiprocessing, pathlib, pickle, runpy, sys

multiprocessing.set_start_method("spawn")
print("began")
tests = runpy.run_path(sys.argv[1])
found = [tests["run"](kind, 2) for kind in tests["KINDS"]]
pathlib.Path(sys.argv[2]).write_bytes(pickle.dumps(found))
"""


def test_processes_give_the_same_numbers_under_spawn_in_a_script_with_no_guard(tmp_path):
    script, results = tmp_path / "script.py", tmp_path / "results"
    script.write_text(SCRIPT)
    command = [sys.executable, script, Path(__file__), results]
    assert subprocess.check_output(command, text=True) == "began\n"
    for kind, found in zip(KINDS, pickle.loads(results.read_bytes()), strict=True):
        assert_as_alone(kind, found)
