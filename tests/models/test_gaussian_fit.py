"""Estimation: degenerate data, shrinkage, gaps, chunks and known parameters."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import fastbayes as fb
from tests import oracles
from tests.data import STRUCTURES, blobs, problem, public_table, with_gaps

every_structure = pytest.mark.parametrize("covariance", STRUCTURES)
dense = pytest.mark.parametrize("covariance", ["full", "shared"])


def posteriors(covariance, X, y, **parameters):
    return fb.GaussianClassifier(covariance, **parameters).fit(X, y).predict_proba(X)


@every_structure
def test_unbiased_estimates(covariance):
    X, y = problem()
    model = fb.GaussianClassifier(covariance, ddof=1, priors=[0.1, 0.1, 0.8]).fit(X, y)
    assert_allclose(model.covariances_, oracles.gaussian_estimates(X, y, covariance, ddof=1)[1], atol=1e-12)


def test_breast_cancer_needs_no_regularising():
    X, y = load_breast_cancer(return_X_y=True)
    model = fb.GaussianClassifier().fit(X, y)
    assert round(model.score(X, y), 3) == 0.975
    assert not model.shrinkage_.any()


@every_structure
def test_units_do_not_matter(covariance):
    X, y = blobs()
    assert_allclose(posteriors(covariance, X * 0.005, y), posteriors(covariance, X, y), atol=1e-12)
    if covariance != "isotropic":
        assert_allclose(posteriors(covariance, X * [1e6, 1], y), posteriors(covariance, X, y), atol=1e-12)


@dense
def test_a_repeated_column_changes_nothing(covariance):
    X, y = blobs()
    wide = np.column_stack([X, X[:, 0], 3 * X[:, 1] - X[:, 0] + 7])
    model, expected = fb.GaussianClassifier(covariance).fit(wide, y), posteriors(covariance, X, y)
    assert model.rank_ == 2
    assert_allclose(model.predict_proba(wide), expected, atol=1e-10)
    for missing in ([0], [0, 3], [0, 1]):  # a twin counts again where the other is missing
        rows = wide.copy()
        rows[:, missing] = np.nan
        assert_allclose(model.predict_proba(rows), expected, atol=1e-10)


@every_structure
@pytest.mark.parametrize("value", [0.1, np.nan])
def test_a_constant_or_empty_column_is_ignored_at_predict_time_too(covariance, value):
    X, y = problem()
    model = fb.GaussianClassifier(covariance).fit(np.column_stack([X, np.full(300, value)]), y)
    assert_allclose(model.predict_proba(np.column_stack([X, 1e6 * X[:, 0]])), posteriors(covariance, X, y), atol=1e-12)


def test_a_singular_class_borrows_its_stated_share():
    X, y = problem(100, 6, 2)
    X, y = np.vstack([X, X[:4] + 5, X[:1] - 5]), np.concatenate([y, [2] * 4, [3]])
    model = fb.GaussianClassifier().fit(X, y)
    assert_allclose(model.shrinkage_, [0, 0, 6 / 10, 6 / 7])
    own, pooled = (oracles.gaussian_estimates(X, y, name)[1] for name in ("full", "shared"))
    shares = model.shrinkage_[:, None, None]
    assert_allclose(model.covariances_, (1 - shares) * own + shares * pooled, atol=1e-12)


@every_structure
@pytest.mark.parametrize(
    "parameters", [{}, {"ddof": 1}, {"predictive": True}, {"shrinkage": "auto"}, {"shrinkage": 0.3}]
)
class TestDegenerateData:
    def test_fewer_rows_than_columns(self, covariance, parameters):
        y = np.array([0] * 4 + [1] * 4 + [2])
        X = np.random.default_rng(0).standard_normal((9, 6)) + 6 * y[:, None]
        assert_array_equal(posteriors(covariance, X, y, **parameters).argmax(axis=1), y)

    def test_no_spread_within_classes(self, covariance, parameters):
        model = fb.GaussianClassifier(covariance, **parameters).fit([[2], [2], [5], [5]], list("aabb"))
        assert model.predict([2, 5]).tolist() == ["a", "b"]

    def test_one_row_a_class(self, covariance, parameters):
        assert_array_equal(posteriors(covariance, np.eye(3), [0, 1, 2], **parameters).argmax(axis=1), [0, 1, 2])

    def test_a_column_equal_to_the_label(self, covariance, parameters):
        y = np.arange(100) % 2
        X = np.column_stack([np.random.default_rng(0).standard_normal(100), y])
        assert_array_equal(posteriors(covariance, X, y, **parameters).argmax(axis=1), y)

    def test_one_class(self, covariance, parameters):
        assert (posteriors(covariance, blobs()[0], np.ones(200), **parameters) == 1).all()

    def test_nothing_varies(self, covariance, parameters):
        assert_allclose(posteriors(covariance, np.ones((4, 2)), [0, 1, 1, 1], **parameters), [[0.25, 0.75]] * 4)


@every_structure
def test_ionosphere(covariance):
    X, y = public_table("ionosphere")
    model = fb.GaussianClassifier(covariance).fit(X, y)
    assert model.rank_ == 33
    assert model.score(X, y) > 0.7


def test_fixed_shrinkage_follows_its_formula():
    X, y = problem()
    own, pooled = (oracles.gaussian_estimates(X, y, name)[1] for name in ("full", "shared"))
    target = 0.7 * pooled + 0.3 * pooled * np.eye(5)
    assert_allclose(fb.GaussianClassifier(shrinkage=0.3).fit(X, y).covariances_, 0.7 * own + 0.3 * target, atol=1e-12)
    assert_allclose(fb.GaussianClassifier("shared", shrinkage=0.3).fit(X, y).covariances_, target, atol=1e-12)


@dense
def test_automatic_shrinkage_helps_a_few_dozen_rows_in_200_columns(covariance):
    X, y = problem(3000, 200, 4)
    X += 0.3 * np.random.default_rng(1).standard_normal((4, 200))[y]
    plain, shrunk = (fb.GaussianClassifier(covariance, shrinkage=s).fit(X[:240], y[:240]) for s in (0, "auto"))
    assert shrunk.score(X[240:], y[240:]) > max(plain.score(X[240:], y[240:]), 0.9)
    assert shrunk.pooled_shrinkage_ > 0.5


def test_automatic_shrinkage_fades_with_many_rows():
    assert fb.GaussianClassifier(shrinkage="auto").fit(*problem(20_000)).shrinkage_.max() <= 0.02


@pytest.mark.kernels
def test_gaps_at_fit_give_maximum_likelihood():
    X, y = problem(400, 4, 2)
    X = with_gaps(X)
    model = fb.GaussianClassifier(tol=1e-14).fit(X, y)
    assert model.converged_
    for k in range(2):
        mean, covariance = oracles.gaussian_em(X[y == k], 60)
        assert_allclose(model.means_[k], mean, atol=1e-6)
        assert_allclose(model.covariances_[k], covariance, atol=1e-6)


def test_gaps_under_diagonal_covariance_need_one_pass():
    X, y = problem()
    X = with_gaps(X)
    model = fb.GaussianClassifier("diagonal").partial_fit(X[:100], y[:100]).partial_fit(X[100:], y[100:])
    assert_allclose(model.variances_, [np.nanvar(X[y == k], axis=0) for k in range(3)])


def test_em_says_when_it_stops_at_the_cap(capsys):
    X, y = problem()
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = fb.GaussianClassifier(max_iter=2, verbose=True).fit(with_gaps(X), y)
    assert (model.converged_, model.n_iter_) == (False, 2)
    assert "2/2" in capsys.readouterr().err


@every_structure
def test_one_row_at_a_time_gives_the_same_model(covariance):
    X, y = problem(60, 3)
    whole, model = fb.GaussianClassifier(covariance).fit(X, y), fb.GaussianClassifier(covariance)
    for i in np.argsort(-y, kind="stable"):
        model.partial_fit(X[[i]], y[[i]])
    assert_allclose(model.covariances_, whole.covariances_, atol=1e-12)
    assert_allclose(model.predict_proba(X), whole.predict_proba(X), atol=1e-12)


@every_structure
def test_a_declared_class_with_no_rows_has_probability_zero(covariance):
    X, y = problem()
    model = fb.GaussianClassifier(covariance).partial_fit(X, y, classes=[0, 1, 2, 7])
    assert_allclose(model.predict_proba(X), np.pad(posteriors(covariance, X, y), ((0, 0), (0, 1))), atol=1e-12)


def test_merge_matches_columns_by_name_and_changes_neither_model():
    X, y = problem()
    frame = pd.DataFrame(X, columns=list("abcde"))
    first, second = (
        fb.GaussianClassifier().fit(frame[:100], y[:100]),
        fb.GaussianClassifier().fit(frame.iloc[100:, ::-1], y[100:]),
    )
    before = pickle.dumps([first, second])
    assert_allclose(first.merge(second).predict_proba(frame), posteriors("full", X, y), atol=1e-12)
    assert pickle.dumps([first, second]) == before


def test_fits_that_need_several_passes_refuse_chunks():
    X, y = problem()
    with pytest.raises(ValueError, match="missing cells"):
        fb.GaussianClassifier().partial_fit(with_gaps(X), y)
    with pytest.raises(ValueError, match='"auto"'):
        fb.GaussianClassifier(shrinkage="auto").partial_fit(X, y)
    with pytest.raises(ValueError, match="missing cells"):
        fb.GaussianClassifier().fit(X, y).merge(fb.GaussianClassifier().fit(with_gaps(X), y))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda X, y: (np.where(X[7, 2] == X, np.inf, X), y), "row 7, column 2 is infinite"),
        (lambda X, y: (X * 1e200, y), "spread of column 0"),
        (lambda X, y: (X, y[:-1]), "300 rows and 299 labels"),
        (lambda X, y: (X, y + 0.5), "continuous"),
        (lambda X, y: (X, [None, *y[1:]]), "missing label at row 0"),
        (lambda X, y: (X, ["a", *y[1:].tolist()]), "mixes"),
        (lambda X, y: (X, y + (np.arange(300) == 0) * 9), "priors"),
        (lambda X, y: (X[:, 0], y), "2 dimensions"),
    ],
)
def test_a_failed_fit_leaves_the_model_as_it_was(method, spoil, message):
    X, y = problem()
    model = fb.GaussianClassifier(priors=[0.2, 0.3, 0.5]).fit(X, y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(*spoil(X, y))
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "parameters",
    [
        {"priors": (-1, 2)},
        {"priors": (0.2, 0.3, 0.5)},
        {"priors": {0: 1.0}},
        {"priors": (0.2, 0.2)},
        {"covariance": "tied"},
        {"shrinkage": 1.5},
        {"shrinkage": "yes"},
        {"ddof": 2},
    ],
)
def test_a_bad_parameter_is_named(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        fb.GaussianClassifier(**parameters).fit(*blobs())


def test_an_enormous_model_is_refused_before_allocating():
    with pytest.raises(ValueError, match="over the limit of 4 GB"):
        fb.GaussianClassifier().fit(np.zeros((2, 100_000)), [0, 1])


def test_with_priors_moves_only_the_prior_term():
    X, y = problem()
    model = fb.GaussianClassifier("shared").fit(X, y)
    moved = model.with_priors({2: 0.1, 0: 0.6, 1: 0.3})
    assert_array_equal(moved.predict_proba(X), posteriors("shared", X, y, priors=[0.6, 0.3, 0.1]))
    assert_array_equal(moved.covariances_, model.covariances_)
    assert_allclose(model.priors_, np.bincount(y) / 300)
    with pytest.raises(NotFittedError):
        fb.GaussianClassifier().with_priors([0.5, 0.5])


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"covariances": 2}, [2 * np.eye(2)] * 2),
        ({"covariances": [[2, 1], [1, 2]]}, [[[2, 1], [1, 2]]] * 2),
        ({"covariances": [np.eye(2), [[2, 1], [1, 2]]]}, [[[2, 1], [1, 2]], np.eye(2)]),
        ({"variances": [1, 4]}, [4 * np.eye(2), np.eye(2)]),
        ({"variances": [[1, 2], [3, 4]]}, [np.diag([3, 4]), np.diag([1, 2])]),
    ],
)
def test_known_parameters_follow_the_sorted_classes(given, expected):
    model = fb.GaussianClassifier.from_parameters([[0, 1], [2, 3]], classes=["z", "a"], priors=[0.9, 0.1], **given)
    assert model.classes_.tolist() == ["a", "z"]
    assert_array_equal(model.means_, [[2, 3], [0, 1]])
    assert_allclose(model.priors_, [0.1, 0.9])
    assert_array_equal(model.covariances_, expected)
    assert_allclose(model.predict_log_proba(blobs()[0]), oracles.log_posteriors(model, blobs()[0]), atol=1e-12)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"covariances": [[1, 2], [2, 1]]}, "positive definite"),
        ({"covariances": [np.eye(2), np.ones((2, 2))]}, "class 1 is singular"),
        ({"covariances": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"covariances": [1, 2]}, r"shape \(2,\)"),
        ({"variances": [1, 0]}, "positive"),
        ({"covariances": np.nan}, "finite"),
        ({}, "either"),
        ({"covariances": 1, "classes": ["a", "a"]}, "distinct"),
    ],
)
def test_bad_known_parameters(given, message):
    with pytest.raises(ValueError, match=message):
        fb.GaussianClassifier.from_parameters([[0, 1], [2, 3]], **given)
