"""Densities and posteriors of fitted Gaussian models."""

import tracemalloc

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit

import fastbayes as fb
from tests import oracles
from tests.data import STRUCTURES, blobs, problem, public_split, with_gaps

every_structure = pytest.mark.parametrize("covariance", STRUCTURES)


@pytest.mark.kernels
@every_structure
@pytest.mark.parametrize(("columns", "classes"), [(1, 2), (3, 5), (8, 4), (17, 9), (37, 3)])
def test_scores_match_scipy(covariance, columns, classes):
    X, y = problem(803, columns, classes)
    model = fb.GaussianClassifier(covariance).fit(X, y)
    means, covariances = oracles.gaussian_estimates(X, y, covariance)
    assert_allclose(model.means_, means, atol=1e-12)
    assert_allclose(model.covariances_, covariances, atol=1e-12)
    rows = np.vstack([X[:150], with_gaps(X[:21]), np.full(columns, np.nan)])
    expected = oracles.log_posteriors(model, rows)
    assert_allclose(model.log_likelihood(rows), oracles.log_densities(rows, means, covariances), atol=1e-9)
    assert_allclose(model.predict_log_proba(rows), expected, atol=1e-9)
    assert_allclose(model.predict_proba(rows), np.exp(expected), atol=1e-10)
    assert_array_equal(model.predict(rows[:150]), expected[:150].argmax(axis=1))
    assert_allclose(model.predict_proba(rows)[-1], model.priors_, rtol=1e-14)
    single = model.predict_proba(np.asfortranarray(rows, np.float32))
    assert single.dtype == np.float32
    assert_allclose(single, np.exp(expected), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "covariance", "errors"),
    [
        ("vowel", "shared", (167, 257)),
        ("vowel", "full", (6, 244)),
        ("vowel", "diagonal", (148, 249)),
        ("satellite", "shared", (661, 343)),
        ("satellite", "full", (485, 304)),
        ("satellite", "diagonal", (897, 407)),
        ("letter", "shared", (4704, 1247)),
        ("letter", "full", (1610, 501)),
        ("letter", "diagonal", (5584, 1499)),
    ],
)
def test_published_error_counts(name, covariance, errors):
    X, y, X_test, y_test = public_split(name)
    model = fb.GaussianClassifier(covariance).fit(X, y)
    assert ((model.predict(X) != y).sum(), (model.predict(X_test) != y_test).sum()) == errors


def test_duda_hart_and_stork():
    X = [[3, 4], [2, 6], [4, 6], [3, 8], [3, 0], [1, -2], [3, -4], [5, -2]]
    model = fb.GaussianClassifier(shrinkage=0).fit(X, [1] * 4 + [2] * 4)
    assert_allclose(model.means_, [[3, 6], [3, -2]])
    assert_allclose(model.covariances_, [np.diag([0.5, 2]), np.diag([2, 2])], atol=1e-15)
    boundary = model.boundary(1, 2)
    curve = -np.array([boundary.constant, boundary.linear[0], boundary.quadratic[0, 0]]) / boundary.linear[1]
    assert_allclose(curve, [3.514213204860, -1.125, 0.1875], rtol=1e-11)


@every_structure
def test_discriminants_and_boundaries_give_the_posteriors(covariance):
    X, y = problem(classes=2)
    model = fb.GaussianClassifier(covariance).fit(X, np.array(["a", "b"])[y])
    boundary = model.boundary("b", "a")
    by_hand = np.einsum("ni,ij,nj->n", X, boundary.quadratic, X) + X @ boundary.linear + boundary.constant
    assert_allclose(expit(by_hand), model.predict_proba(X)[:, 1], atol=1e-12)
    for odds in (boundary(X), model.discriminant("b")(X) - model.discriminant("a")(X), model.decision_function(X)):
        assert_allclose(odds, by_hand, atol=1e-10)
    assert model.discriminant("a").quadratic.any() == (covariance in ("full", "diagonal"))
    with pytest.raises(ValueError, match="'c' is not one of the classes"):
        model.boundary("a", "c")


def test_roots_in_one_dimension():
    model = fb.GaussianClassifier.from_parameters([1e9, 1e9 + 1], variances=[1, 4], priors=[0.7, 0.3])
    roots = model.boundary(0, 1).roots
    assert roots.size == 2
    assert_allclose(model.predict_proba(roots), 0.5, atol=1e-6)
    assert model.with_priors([1e-9, 1 - 1e-9]).boundary(0, 1).roots.size == 0


@every_structure
def test_mahalanobis(covariance):
    X, y = problem()
    model, rows = fb.GaussianClassifier(covariance).fit(X, y), with_gaps(X[:30], 0.1)
    for row, distances in zip(rows, model.mahalanobis(rows), strict=True):
        seen = ~np.isnan(row)
        for k, distance in enumerate(distances):
            deviation = (row - model.means_[k])[seen]
            assert distance**2 == pytest.approx(
                deviation @ np.linalg.solve(model.covariances_[k][seen][:, seen], deviation)
            )


@every_structure
def test_log_posteriors_match_extended_precision(covariance):
    X, y = problem(columns=4)
    model = fb.GaussianClassifier(covariance).fit(X + 1e4, y)
    rows = X[:8] * np.array([1, 1, 1, 3, 10, 100, 1e4, 1e8])[:, None] + 1e4
    with mpmath.workdps(400):
        for row, got in zip(rows, model.predict_log_proba(rows), strict=True):
            joint = []
            for mean, matrix, prior in zip(model.means_, model.covariances_, model.priors_, strict=True):
                deviation, matrix = (
                    mpmath.matrix(row.tolist()) - mpmath.matrix(mean.tolist()),
                    mpmath.matrix(matrix.tolist()),
                )
                square = (deviation.T * mpmath.lu_solve(matrix, deviation))[0]
                joint.append(prior * mpmath.exp(-square / 2) / mpmath.sqrt(mpmath.det(matrix)))
            assert_allclose(got, [float(mpmath.log(p / sum(joint))) for p in joint], rtol=1e-9, atol=1e-300)


def test_a_small_log_posterior_is_the_log_odds():
    model = fb.GaussianClassifier("shared").fit(*blobs())
    small = model.predict_log_proba([[8, 8]])[0, 0]
    assert small == pytest.approx(model.boundary(0, 1)([[8, 8]])[0])
    assert -100 < small < -20


@pytest.mark.kernels
@every_structure
@pytest.mark.parametrize("predictive", [False, True])
@pytest.mark.parametrize(("dtype", "far"), [(np.float64, 1e20), (np.float64, 1.7e308), (np.float32, 3e38)])
def test_posteriors_are_finite_however_far_out(covariance, predictive, dtype, far):
    X, y = problem()
    model = fb.GaussianClassifier(covariance, predictive=predictive).fit(X / 1000, y)
    directions = X[:40] / np.abs(X[:40]).max(axis=1, keepdims=True)
    rows = with_gaps(directions * far, 0.1).astype(dtype)
    posteriors = model.predict_proba(rows)
    assert_allclose(posteriors.sum(axis=1), 1, atol=1e-6)
    assert not np.isnan(model.log_likelihood(rows)).any()
    assert_array_equal(model.predict(rows), posteriors.argmax(axis=1))
    if not predictive:
        assert_array_equal(model.predict(rows), model.predict(with_gaps(directions * 1e5, 0.1)))


@every_structure
@pytest.mark.parametrize("columns", [2, 16, 64, 200])
@pytest.mark.parametrize(
    ("offset", "correlation", "separation"), [(0, 0, 1), (1e4, 0.9, 1), (0, 0.9999, 1), (0, 0, 300)]
)
def test_float32_is_within_its_promise(covariance, columns, offset, correlation, separation):
    rng = np.random.default_rng(columns)
    y = np.arange(6000) % 3
    X = np.sqrt(1 - correlation) * rng.standard_normal((6000, columns)) + np.sqrt(correlation) * rng.standard_normal(
        (6000, 1)
    )
    X = X + offset + (y == 2)[:, None] * separation / np.sqrt(columns)
    model = fb.GaussianClassifier(covariance).fit(X, y)
    rows = np.vstack([X[:1500], offset + (X[:500] - offset) * rng.uniform(1, 30, (500, 1))]).astype(np.float32)
    assert_allclose(model.predict_proba(rows), model.predict_proba(rows.astype(np.float64)), atol=1e-4)


@pytest.mark.kernels
@every_structure
def test_the_posterior_predictive_is_the_textbook_student_t(covariance):
    X, y = problem(60, 3, 2)
    model = fb.GaussianClassifier(covariance, predictive=True).fit(X, y)
    means, unbiased = oracles.gaussian_estimates(X, y, covariance, ddof=1)
    rows = np.vstack([X, with_gaps(X[:10], 0.15), 1e6 * X[:3]])
    for k, n in enumerate(np.bincount(y)):
        spare = n - 1 if covariance in ("full", "diagonal") else 58
        dof = {"full": n - 3, "shared": 56, "diagonal": n - 1, "isotropic": 58 * 3}[covariance]
        scale = unbiased[k] * (1 + 1 / n) * (spare / dof if covariance in ("full", "shared") else 1)
        for row, got in zip(rows, model.log_likelihood(rows)[:, k], strict=True):
            seen = ~np.isnan(row)
            if covariance == "diagonal":
                expected = stats.t(dof, means[k], np.sqrt(np.diag(scale))).logpdf(row)[seen].sum()
            else:
                expected = stats.multivariate_t(means[k][seen], scale[seen][:, seen], df=dof).logpdf(row[seen])
            assert got == pytest.approx(expected, rel=1e-10)


@every_structure
def test_samples_follow_the_model(covariance):
    model = fb.GaussianClassifier(covariance).fit(*problem())
    X, y = model.sample(100_000, random_state=1)
    again = fb.GaussianClassifier().fit(X, y)
    assert_allclose(again.priors_, model.priors_, atol=0.01)
    assert_allclose(again.means_, model.means_, atol=0.04)
    assert_allclose(again.covariances_, model.covariances_, atol=0.08)
    assert_array_equal(X, model.sample(100_000, random_state=1)[0])


@every_structure
def test_an_exact_tie_goes_to_the_first_class(covariance):
    model = fb.GaussianClassifier(covariance).fit([[-3], [-1], [1], [3]], ["b", "b", "a", "a"])
    assert model.predict([[0], [np.nan]]).tolist() == ["a", "a"]


def test_a_zero_prior_is_exactly_zero():
    X, y = problem()
    model = fb.GaussianClassifier(priors=[0, 0.5, 0.5]).fit(X, y)
    rows = np.vstack([X, with_gaps(X), X * 1e200])
    assert not model.predict_proba(rows)[:, 0].any()
    assert np.isneginf(model.predict_log_proba(rows)[:, 0]).all()
    assert model.predict(rows).all()


@pytest.mark.parametrize("dtype", [np.float64, np.int16])
def test_predict_needs_little_memory(dtype):
    X, y = problem(columns=8)
    model, rows = fb.GaussianClassifier().fit(X, y), np.zeros((2_000_000, 8), dtype)
    model.predict(rows[:100])
    tracemalloc.start()
    output = model.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - output.nbytes < 32e6
