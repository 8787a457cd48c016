import os
import time

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from bayeshiv import DataError, parallel
from bayeshiv.parallel import as_completed, in_order, spawn


def test_results_do_not_depend_on_the_workers():
    def draw(seed):
        return np.random.default_rng(seed).random()

    alone = in_order(draw, spawn(1, 6))
    assert in_order(draw, spawn(1, 6), workers=2) == alone
    assert dict(as_completed(draw, spawn(1, 6), workers=2)) == dict(enumerate(alone))
    assert len(set(alone)) == 6


def test_a_seed_sequence_can_be_used_twice_and_nested():
    first, second = spawn(1, 2)

    def states(seed):
        return [int(child.generate_state(1)[0]) for child in spawn(seed, 3)]

    assert states(first) == states(first)
    assert not set(states(first)) & set(states(second))


def test_progress_counts_jobs():
    calls = []
    in_order(abs, range(3), progress=lambda *call: calls.append(call))
    assert calls == [(1, 3), (2, 3), (3, 3)]


def test_no_jobs():
    assert in_order(abs, [], workers=None) == []


def test_an_error_in_a_job_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        in_order(lambda x: 1 / x, [1, 0], workers=2)


def test_workers_must_be_positive():
    with pytest.raises(ValueError, match="workers"):
        in_order(abs, [1], workers=0)


@pytest.mark.parametrize("workers", [-1, 1.5, True, "dask"])
def test_other_workers_are_refused_with_the_choices(workers):
    with pytest.raises(DataError, match="Client"):
        in_order(abs, [], workers=workers)


def test_a_small_job_starts_no_process():
    assert set(in_order(lambda _: os.getpid(), range(50))) == {os.getpid()}


def test_a_long_job_moves_to_the_cores(monkeypatch):
    monkeypatch.setattr(parallel, "STARTING_SECONDS", 0.05)
    monkeypatch.setattr(parallel, "_cores", lambda: 2)
    first, *others = in_order(lambda _: time.sleep(0.05) or os.getpid(), range(8))
    assert first == os.getpid()
    assert first not in others


def test_a_jobs_own_jobs_and_threads_keep_to_its_share(monkeypatch):
    def job(_):
        inner = in_order(lambda _: os.getpid(), range(2), workers=2)
        blas = {each["num_threads"] for each in threadpool_info()}
        return set(inner) == {os.getpid()}, parallel.threads(4), blas

    monkeypatch.setattr(parallel, "_cores", lambda: 4)
    assert in_order(job, range(2), workers=2) == [(True, 2, {1})] * 2
    assert parallel.threads(4) == 4


def test_large_arrays_arrive_writable():
    assert all(in_order(lambda x: x.flags.writeable, np.zeros((2, 200_000)), workers=2))


def test_a_dead_worker_is_explained_and_the_next_call_works():
    with pytest.raises(RuntimeError, match=r"worker process died.*fewer workers"):
        in_order(os._exit, [1, 1], workers=2)
    assert in_order(abs, [-1, -2], workers=2) == [1, 2]


def test_ctrl_c_stops_the_workers_though_a_notebook_keeps_the_traceback(tmp_path):
    def job(k):
        time.sleep(0.05)
        (tmp_path / str(k)).touch()

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as kept:
        in_order(job, range(200), workers=2, progress=interrupt)
    done = len([*tmp_path.iterdir()])
    time.sleep(0.3)
    assert kept.traceback
    assert len([*tmp_path.iterdir()]) == done < 200
