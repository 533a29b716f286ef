import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastbayes as fb
from tests.data import public_path
from tests.oracles import random_network


def gappy(frame, share=0.3):
    return frame.mask(np.random.default_rng(0).random(frame.shape) < share)


@pytest.mark.kernels
def test_counting_with_a_prior_and_weights():
    frame = pd.DataFrame({"a": ["x", "x", "y", "x"], "b": [1, 2, 2, 2]})
    network = fb.BayesianNetwork([("a", "b")], states={"a": ["y", "x", "z"]}).fit(frame, [1, 1, 1, 2], alpha=0.5)
    assert_allclose(network.tables["a"], np.array([1.5, 4.5, 0.5]) / 6.5)
    assert_allclose(network.tables["b"], [[0.25, 0.75], [0.3, 0.7], [0.5, 0.5]])


@pytest.mark.kernels
def test_em_finds_the_maximum_where_it_has_a_closed_form():
    """When only b is ever missing, P(a) comes from all rows and P(b | a) from the whole ones."""
    frame = fb.MarkovNetwork({("a", "b"): [[5, 1], [2, 3]]}).sample(500, 0)
    frame["b"] = frame["b"].mask((frame["a"] == 0) & (np.arange(500) % 3 > 0))
    expected = pd.crosstab(frame["a"], frame["b"], normalize="index").mul(
        frame["a"].value_counts(normalize=True), axis=0
    )
    for network in (
        fb.BayesianNetwork([("b", "a")]).fit(frame, alpha=0, tol=1e-14),
        fb.MarkovNetwork({("a", "b"): None}).fit(frame),
    ):
        assert network.converged_
        assert_allclose(list(network.query(["a", "b"]).values()), expected.to_numpy().ravel(), atol=1e-5)


@pytest.mark.parametrize("kind", ["bayesian", "markov"])
def test_a_fit_with_gaps_beats_the_truth_on_its_own_rows(kind):
    truth = random_network(kind, 2)
    frame = gappy(truth.sample(1000, 0))
    if kind == "bayesian":
        network = fb.BayesianNetwork(truth.parents, states=truth.states).fit(frame, alpha=0, tol=1e-6)
    else:
        network = fb.MarkovNetwork([(scope, None) for scope, _ in truth.factors], states=truth.states).fit(
            frame, tol=1e-4
        )
    assert 0 < network.log_evidence(frame).sum() - truth.log_evidence(frame).sum() < 100


def test_a_hidden_cause_is_recovered():
    parents = dict.fromkeys("abcde", "z")
    truth = fb.BayesianNetwork(parents, {"z": [0.3, 0.7]} | {name: [[0.9, 0.1], [0.2, 0.8]] for name in parents})
    network = fb.BayesianNetwork(parents, states={"z": 2}).fit(truth.sample(5000, 0).drop(columns="z"), random_state=0)
    assert_allclose(np.sort(network.tables["z"]), [0.3, 0.7], atol=0.03)


def test_a_failed_fit_changes_nothing():
    network = fb.BayesianNetwork({}, {"a": [0.5, 0.5]})
    with pytest.raises(ValueError, match="states of column 'a'"):
        network.fit({"a": [0, 7]})
    assert network.query("a") == {0: 0.5, 1: 0.5}


@pytest.mark.parametrize("share", [0, 0.1])
def test_chow_liu_finds_a_chain(share):
    frame = pd.DataFrame(np.cumsum(np.random.default_rng(0).random((3000, 6)) < 0.15, axis=1) % 2)
    assert fb.BayesianNetwork.learn(gappy(frame, share), "chow_liu").edges == [(j, j + 1) for j in range(5)]


@pytest.mark.parametrize("score", ["bic", "aic", "bdeu"])
def test_hill_climbing_reaches_the_true_graph_s_score(score):
    truth = fb.BayesianNetwork.read(public_path("networks/bnlearn/asia.bif"))
    frame = truth.sample(10_000, 0)
    found = fb.BayesianNetwork.learn(frame, score=score)
    assert found.structure_score(frame, score) >= truth.structure_score(frame, score) - 1e-6
    assert max(map(len, fb.BayesianNetwork.learn(frame, max_parents=1).parents.values())) == 1


def test_scores_by_hand():
    network, frame = fb.BayesianNetwork({"a": []}), {"a": [0, 0, 1]}
    assert network.structure_score(frame) == pytest.approx(np.log(4 / 27) - np.log(3) / 2)
    assert network.structure_score(frame, "bdeu", equivalent_sample_size=2) == pytest.approx(np.log(1 / 12))
