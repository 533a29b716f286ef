"""Borrowing that fades with the rows, Student-t classes, and explanations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.base import clone

import fastbayes as fb
from tests.data import STRUCTURES, problem, with_gaps

G = fb.GaussianClassifier


@pytest.mark.parametrize("model", [G(), G(predictive=True), fb.MixtureClassifier(1)], ids=repr)
def test_one_more_row_does_not_ruin_a_class(model):
    rng = np.random.default_rng(0)
    for n in (9, 10, 11, 12, 15, 20, 30, 31):
        X, y = np.vstack([rng.normal(0, 1, (500, 10)), rng.normal(3, 1, (n, 10))]), np.repeat([0, 1], [500, n])
        assert clone(model).fit(X, y).predict(rng.normal(3, 1, (1000, 10))).mean() > 0.95


def test_a_shared_covariance_has_no_cliff():
    rng, truth = np.random.default_rng(0), G.from_parameters(2.5 * np.eye(4, 30), 1)
    test = truth.sample(2000, 0)
    scores = []
    for n in (7, 8, 9, 10, 12):  # the covariance is singular up to 8 rows a class
        y = np.arange(4 * n) % 4
        samples = truth.means_[y] + rng.standard_normal((20, 4 * n, 30))
        scores.append(np.mean([G("shared").fit(X, y).score(*test) for X in samples]))
    assert np.diff(scores).min() > -0.02


def test_the_shares_and_plain_maximum_likelihood():
    sizes, r = np.array([5, 6, 10, 15, 400]), 5
    y = np.repeat(np.arange(5), sizes)
    X = np.random.default_rng(0).standard_normal((y.size, r))
    shares = r / (sizes + r) * np.clip((3 * r - sizes) / (2 * r), 0, 1)
    own = np.array([np.cov(X[y == k].T, ddof=0) for k in range(5)])
    expected = own + shares[:, None, None] * (np.average(own, axis=0, weights=sizes) - own)
    small = np.full(y.size, 1e-3)
    halves = G().fit(X[::2], y[::2], small[::2]).merge(G().fit(X[1::2], y[1::2], small[1::2]))
    for model in (G().fit(X, y), G().fit(X, y, small), halves):
        assert_allclose(model.shrinkage_, shares)
        assert_allclose(model.covariances_, expected)
    assert_allclose(G(shrinkage=0).fit(X, y).covariances_[1:], own[1:])


@pytest.mark.kernels
@pytest.mark.parametrize("covariance", STRUCTURES)
def test_student_t_classes(covariance):
    X, y = problem()
    model, rows = G(covariance, tails=5).fit(X, y), with_gaps(X[:30])
    assert_allclose(model.covariances_, G(covariance).fit(X, y).covariances_)
    for k, (mean, matrix) in enumerate(zip(model.means_, model.covariances_, strict=True)):
        shown = ~np.isnan(rows)
        expected = [
            stats.multivariate_t(mean[s], 0.6 * matrix[np.ix_(s, s)], 5).logpdf(x[s])
            for x, s in zip(rows, shown, strict=True)
        ]
        assert_allclose(model.log_likelihood(rows)[:, k], expected)
    drawn, labels = model.sample(200_000, random_state=0)
    assert_allclose(np.cov(drawn[labels == 0].T), model.covariances_[0], atol=0.08)
    assert_allclose(fb.bayes_error(model, tolerance=0.01).value, 1 - model.score(drawn, labels), atol=0.005)
    assert (model.tails_, G(covariance).fit(X, y).tails_) == (5, np.inf)


def test_automatic_tails_find_heavy_tails_and_leave_light_ones():
    X, y = problem(6000, 8)
    assert G(tails="auto").fit(X, y).tails_ >= 30
    assert G(tails="auto").fit(*G(tails=4).fit(X, y).sample(6000, random_state=0)).tails_ <= 6


def test_what_tails_refuse():
    X, y = problem()
    for call, message in [
        (lambda: G(tails=2).fit(X, y), "tails"),
        (lambda: G(tails=5, predictive=True).fit(X, y), "Give one"),
        (lambda: G(tails="auto").partial_fit(X, y), 'tails is "auto"'),
        (lambda: G(tails=5).fit(X, y).with_noise(1), "tails"),
        (lambda: G(tails=5).fit(X, y).boundary(0, 1), "tails"),
        (lambda: G("shared", tails=5).fit(X, y).explain(X), "no tails"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("model", [*map(G, STRUCTURES[1:]), fb.NaiveBayes(), fb.TAN(), fb.SPODE()], ids=repr)
def test_shares_add_up_to_the_log_odds(model, classes):
    X, y = problem(900, 4, classes)
    X = pd.DataFrame(
        np.exp(X[:, [0, 0, 1, 2, 3]] + 0.1 * np.random.default_rng(0).standard_normal((900, 5))), columns=list("abcde")
    )
    rows = X[:60].mask(np.isnan(with_gaps(X[:60].to_numpy(), 0.3)))
    for fitted in (clone(model).fit(X, y), fb.MinimumRisk(model).fit(X, y), fb.Calibrated(model).fit(X, y)):
        shares, logs = fitted.explain(rows, 0, 1), np.log(fitted.predict_proba(rows) / fitted.priors_)
        assert_allclose(shares.sum(axis=1), logs[:, 0] - logs[:, 1], atol=1e-7)
        assert not shares[rows.isna()].any()
        assert_allclose(fitted.explain(rows[list("edcba")], 0, 1), shares[:, ::-1])


def test_shares_are_each_columns_own():
    X, y = problem(400, 3, 2)
    shared, tree = G("shared").fit(X, y), fb.TAN("categorical").fit(codes := (X > 0).astype(int), y)
    assert_allclose(shared.explain(X), shared.boundary(1, 0).linear * (X - shared.means_.mean(axis=0)))
    without = G("shared").fit(X[:, 1:], y).explain(X[:, 1:])
    assert_allclose(shared.explain(X * [np.nan, 1, 1])[:, 1:], without)
    for parent, child in tree.edges_:
        cells = tree.tables_[child][:, codes[:, parent], codes[:, child]]
        assert_allclose(tree.explain(codes)[:, child], np.log(cells[1] / cells[0]))
