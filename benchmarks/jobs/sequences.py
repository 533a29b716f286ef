"""Hidden Markov models with full Gaussian emissions. Only dynamax is given the emissions for nothing."""

import logging
import warnings

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

import fastbayes as fb
from benchmarks.job import OURS, Job, close, same_labels
from tests.data import random_gaussians

STEPS = 3


def sequences(steps, states, features, count=1):
    transitions = 0.8 * np.eye(states) + 0.2 * np.random.default_rng(0).dirichlet([3] * states, states)
    emissions = random_gaussians(states, features)
    model = fb.HiddenMarkovModel.from_parameters(emissions.priors_, transitions, emissions, max_iter=STEPS, tol=0)
    return model, model.sample(steps * count, random_state=0)[0], [steps] * count


def ours(method):
    return lambda data: lambda: getattr(data[0], method)(*data[1:])


def our_fit(data):
    def fit():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return clone(data[0]).fit(data[1], lengths=data[2]).transitions_

    return fit


def in_hmmlearn(model):
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    settings = {"implementation": "scaling", "init_params": "", "covars_prior": 0, "n_iter": STEPS, "tol": 0}
    peer = pytest.importorskip("hmmlearn.hmm").GaussianHMM(model.n_states, "full", **settings)
    peer.startprob_, peer.transmat_ = model.initial_.copy(), model.transitions_.copy()
    peer.means_, peer.covars_ = model.emissions_.means_.copy(), model.emissions_.covariances_.copy()
    return peer


def hmmlearn(method):
    def contestant(data):
        call = getattr(in_hmmlearn(data[0]), method)
        return lambda: call(*data[1:])

    return contestant


def dynamax_module():
    pytest.importorskip("jax").config.update("jax_enable_x64", True)
    return pytest.importorskip("dynamax.hidden_markov_model")


def dynamax(answer):
    def contestant(data):
        (model, X, lengths), module, jax = data, dynamax_module(), pytest.importorskip("jax")
        scores = jax.device_put(model.emissions_.log_likelihood(X).reshape(len(lengths), lengths[0], -1))
        chain = jax.device_put((model.initial_, model.transitions_))
        one = jax.jit(lambda chain, scores: answer(module, *chain, scores))
        many = jax.jit(jax.vmap(one, (None, 0)))
        if len(lengths) == 1:
            scores = scores[0]
            return lambda: np.asarray(one(chain, scores))
        return lambda: (result := np.asarray(many(chain, scores))).reshape(-1, *result.shape[2:])

    return contestant


def dynamax_fit(data):
    """Its own EM, with the emissions, compiled once."""
    (model, X, _), jax = data, pytest.importorskip("jax")
    peer, emissions = dynamax_module().GaussianHMM(model.n_states, X.shape[1]), model.emissions_
    start = jax.device_put((model.initial_, model.transitions_, emissions.means_, np.array(emissions.covariances_)))
    names = "initial_probs", "transition_matrix", "emission_means", "emission_covariances"
    parameters, properties = peer.initialize(**dict(zip(names, start, strict=True)))

    @jax.jit
    def step(parameters, rows):
        statistics, _ = jax.vmap(lambda each: peer.e_step(parameters, each))(rows[None])
        return peer.m_step(parameters, properties, statistics, peer.initialize_m_step_state(parameters, properties))[0]

    def fit(parameters=parameters, rows=jax.device_put(X)):  # noqa: B008
        for _ in range(STEPS):
            parameters = step(parameters, rows)
        return np.asarray(parameters.transitions.transition_matrix)

    return fit


def updating(data):
    stream = data[0].stream()
    return lambda: stream.update(data[1])


NAME = "steps x states x features x sequences"
CASES, SMALL = [(500_000, 4, 3, 1), (100_000, 32, 8, 1), (20, 4, 3, 20_000), (1000, 11, 40, 7)], (3000, 3, 2, 1)
JOBS = [
    Job(
        f"smooth, {NAME}",
        sequences,
        {
            OURS: ours("smooth"),
            "hmmlearn": hmmlearn("predict_proba"),
            "dynamax": dynamax(lambda module, *given: module.hmm_smoother(*given).smoothed_probs),
        },
        close(1e-7),
        CASES,
        SMALL,
    ),
    Job(
        f"Viterbi, {NAME}",
        sequences,
        {
            OURS: ours("viterbi"),
            "hmmlearn": hmmlearn("predict"),
            "dynamax": dynamax(lambda module, *given: module.hmm_posterior_mode(*given)),
        },
        same_labels,
        CASES,
        SMALL,
    ),
    Job(
        f"Baum-Welch, {STEPS} EM steps, {NAME}",
        sequences,
        {
            OURS: our_fit,
            "hmmlearn": lambda data: lambda: in_hmmlearn(data[0]).fit(*data[1:]).transmat_,
            "dynamax": dynamax_fit,
        },
        close(5e-3),  # dynamax has a weak prior
        CASES[:2],
        SMALL,
    ),
    Job(
        f"stream update, {NAME}",
        sequences,
        {OURS: updating, "our predict_proba": lambda data: lambda: data[0].emissions_.predict_proba(data[1])},
        close(0),
        [(1, 4, 3, 1), (1, 32, 8, 1)],
        SMALL,
        yardsticks=("our predict_proba",),
    ),
]
