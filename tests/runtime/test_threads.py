"""The thread pool, through the ways in which Numba's own go wrong."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastbayes as fb
from fastbayes._core.blocks import Scorer, for_each_block
from fastbayes._input.gate import as_table
from fastbayes._runtime import sizes, threads
from tests.data import problem, run_python


def test_many_threads_may_share_a_new_model():
    X, y = problem(50_000, 8)
    model, expected = fb.GaussianClassifier().fit(X, y), fb.GaussianClassifier().fit(X, y).predict_proba(X)
    with ThreadPoolExecutor(16) as pool:
        for result in pool.map(model.predict_proba, [X] * 32):
            assert_array_equal(result, expected)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_while_compiling_and_calls_during_exit():
    script = """
        import atexit, os, signal, threading, time
        from numba.core.compiler_lock import global_compiler_lock
        import fastbayes as fb

        fb.set_num_threads(3)
        model = fb.GaussianClassifier.from_parameters([[0] * 8, [1] * 8], variances=[1, 2])
        X, y = model.sample(200_000, 0)
        expected = model.predict(X)
        held = threading.Event()

        def compile_slowly():
            with global_compiler_lock:
                held.set()
                time.sleep(0.5)

        threading.Thread(target=compile_slowly).start()
        held.wait()
        if (child := os.fork()) == 0:
            signal.alarm(200)
            os._exit(int((model.predict_proba(X).argmax(axis=1) != expected).any()))
        print(os.waitpid(child, 0)[1])
        atexit.register(lambda: print((model.predict(X) == expected).all()))
    """
    assert run_python(script).split() == ["0", "True"]


class Idle(Scorer):
    def fill(self, rows, block, workspace):
        pass


def calls(rows, cost):
    seen = []
    scorer = Idle(2, 1, np.dtype(float), cost)
    for_each_block(
        as_table(np.zeros((rows, 1))), scorer, lambda _, a, b, __: seen.append((b - a, threading.get_ident()))
    )
    return seen


def test_small_input_runs_inline():
    fb.set_num_threads(4)
    assert {thread for _, thread in calls(1000, 100)} == {threading.get_ident()}


def test_no_kernel_call_is_long_enough_to_hold_up_ctrl_c():
    assert max(rows for rows, _ in calls(100_000, 1_000_000)) * 1_000_000 < 1.5 * sizes.MOST_PER_CALL


def test_an_interrupt_stops_the_other_threads():
    fb.set_num_threads(2)
    done, started = [], threading.Event()

    def task(index):
        if threading.current_thread() is threading.main_thread():
            started.set()
            raise KeyboardInterrupt
        started.wait()
        threading.Event().wait(0.001)
        done.append(index)

    with pytest.raises(KeyboardInterrupt):
        threads.run_tasks(task, 10_000)
    assert len(done) < 5000


@pytest.mark.parametrize(("setting", "expected"), [("1", 1), ("3,2", 3), ("64", 6), ("0", 6), ("many", 6), ("", 6)])
def test_the_default_respects_the_cpus_and_omp_num_threads(monkeypatch, setting, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    monkeypatch.setattr(threads.joblib, "cpu_count", lambda: 6)  # which reads the affinity and the container's quota
    assert threads._default_count.__wrapped__() == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_respects_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert threads._default_count.__wrapped__() == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize("count", [0, -1, 1.5, True, 10**6])
def test_a_bad_thread_count(count):
    with pytest.raises(ValueError, match="whole number"):
        fb.set_num_threads(count)
