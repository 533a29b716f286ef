import os
import signal
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_regressor
from sklearn.linear_model import LogisticRegression

import fastbayes as fb
from tests.data import problem, with_gaps

X, Y = problem(6000, 3)
ORDER = np.argsort(Y, kind="stable")  # so that partitions lack classes
X, Y, WEIGHTS = X[ORDER], Y[ORDER], np.arange(6000) % 3
CHUNKS = (1, 0, 999, *[500] * 10)
FRAME = pd.DataFrame({"word": np.array(list("pqrs"))[Y + (X[:, 0] > 1)], "flag": X[:, 1] > 0, "size": X[:, 2]})


def scattered(array):
    return da.from_array(array, (CHUNKS, *[2] * (array.ndim - 1)))


@pytest.fixture(autouse=True)
def serial():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.mark.parametrize(
    "model",
    [
        fb.GaussianClassifier(tol=1e-6),
        fb.GaussianClassifier("isotropic"),
        fb.NaiveBayes(),
        fb.GaussianMixture(2, tol=1e-2, random_state=0),
        fb.MixtureClassifier(2, "shared", tol=1e-2, random_state=0),
        fb.MixtureRegressor(2, tol=1e-2, random_state=0),
        fb.MinimumRisk(fb.GaussianClassifier("diagonal"), [[0, 1], [2, 0], [1, 1]]),
    ],
    ids=repr,
)
def test_a_fit_to_partitions_is_the_fit_to_all_rows(model):
    rows, y = with_gaps(X, 0.02), Y
    if isinstance(model, fb.MixtureClassifier):
        y = np.where((np.arange(6000) < 1000) | (np.arange(6000) % 7 == 0), np.nan, Y)
    method = "predict" if is_regressor(model) else "predict_proba"
    expected = getattr(clone(model).fit(rows, y, WEIGHTS), method)(rows)
    result = getattr(clone(model).fit(scattered(rows), da.from_array(y, 700), WEIGHTS), method)(scattered(rows))
    assert (type(result), result.shape) == (da.Array, expected.shape)
    assert_allclose(result.compute(), expected, atol=1e-9)


@pytest.mark.parametrize("model", [fb.NaiveBayes(), fb.TAN(), fb.AODE()], ids=repr)
def test_frames_with_other_categories_in_each_partition(model):
    frame = FRAME if isinstance(model, fb.NaiveBayes) else FRAME[["word", "flag"]]
    lazy = dd.from_pandas(frame.assign(y=np.array(list("abc"))[Y]), 9)
    fitted, expected = clone(model).fit(lazy[list(frame)], lazy["y"]), clone(model).fit(frame, Y)
    assert_allclose(fitted.predict_proba(lazy).compute(), expected.predict_proba(frame))
    assert_array_equal(fitted.predict(lazy).compute(), fitted.predict(frame))


def test_networks_learn_and_answer():
    frame = FRAME.assign(size=FRAME["size"].round().clip(-1, 1).mask(WEIGHTS == 0))
    lazy = dd.from_pandas(frame, 4)
    network, expected = fb.BayesianNetwork.learn(lazy), fb.BayesianNetwork.learn(frame)
    assert network.edges == expected.edges
    assert_allclose(network.marginals(lazy)["size"].compute(), expected.marginals(frame)["size"], atol=1e-9)


def test_arguments_for_each_row_follow_the_partitions():
    model, noise = fb.GaussianClassifier().fit(X, Y > 0), X**2
    assert_array_equal(model.predict(scattered(X), scattered(noise)).compute(), model.predict(X, noise))
    rule = fb.MinimumRisk(LogisticRegression()).fit(X, Y > 0)
    expected = rule.predict(X, {(False, True): 1, (True, False): noise[:, 0]})
    assert_array_equal(rule.predict(scattered(X), {(False, True): 1, (True, False): noise[:, 0]}).compute(), expected)
    distances, _ = fb.KNNClassifier().fit(X, Y).kneighbors(scattered(X), 1)
    assert_array_equal(distances.compute(), 0)


def test_rows_are_never_gathered_or_read_early():
    def forbidden(block):
        raise AssertionError("the rows were computed")

    lazy = scattered(X).map_blocks(forbidden, meta=X[:0])
    fb.GaussianClassifier().fit(X, Y).predict(lazy)
    for estimator in (
        fb.KNNClassifier(),
        fb.GaussianClassifier(shrinkage="auto"),
        fb.MinimumRisk(LogisticRegression()),
        fb.SequenceClassifier(LogisticRegression()),
        fb.HiddenMarkovModel(),
    ):
        with pytest.raises(ValueError, match="X is a Dask collection"):
            estimator.fit(lazy, Y)
    with pytest.raises(ValueError, match="In partition 3: X: row 7, column 0 is infinite"):
        fb.GaussianClassifier().fit(scattered(np.where(np.arange(6000)[:, None] == 1007, np.inf, X)), Y)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_cluster_survives_a_killed_worker_and_starts_no_threads(tmp_path):
    marker = str(tmp_path / "reads")

    def die_once(block):
        with Path(marker).open("ab") as file:
            file.write(b".")
            file.flush()
            if file.tell() == 60:  # some EM steps in
                os.kill(os.getpid(), signal.SIGKILL)
        return block

    def pool_threads():
        import threading

        return [thread.name for thread in threading.enumerate() if thread.name.startswith("fastbayes")]

    model, large = fb.GaussianMixture(2, tol=1e-3, random_state=0), np.tile(X, (50, 1))
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 100}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster, Client(cluster) as client:
        client.run(fb.set_num_threads, 4)
        fitted = clone(model).fit(da.from_array(X, (600, 3)).map_blocks(die_once, meta=X[:0]))
        assert Path(marker).stat().st_size > 60
        assert_allclose(fitted.means_, model.fit(X).means_, atol=1e-9)
        assert_allclose(fitted.score_samples(da.from_array(large, (150_000, 3))).compute(), model.score_samples(large))
        assert not any(client.run(pool_threads).values())
