"""A user's own model: three methods get it everything else."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastbayes as fb
from tests.data import Exponential

TRUTH = fb.DensityClassifier({"long": stats.expon(scale=5), "short": stats.expon(scale=1)}, priors=[0.3, 0.7])
X, y = TRUTH.sample(3000, random_state=0)


@pytest.fixture(scope="module")
def model():
    return Exponential().fit(X, y)


@pytest.fixture(scope="module")
def twin(model):
    """The same densities, by another path."""
    densities = {
        label: stats.expon(scale=1 / rate) for label, (rate,) in zip(model.classes_, model.rates_, strict=True)
    }
    return fb.DensityClassifier(densities, priors=model.priors_)


def test_the_base_supplies_weights_names_and_priors():
    weights, frame = np.arange(len(y)) % 3, pd.DataFrame({"a": X[:, 0], "b": 2 * X[::-1, 0]})
    model = Exponential(priors={"short": 0.9, "long": 0.1}).fit(frame, y, weights)
    means = [np.average(frame[y == label], axis=0, weights=weights[y == label]) for label in model.classes_]
    np.testing.assert_allclose(1 / model.rates_, means)
    np.testing.assert_allclose(model.predict_proba({"b": None, "a": None}), [[0.1, 0.9]])
    assert np.array_equal(model.predict_proba(frame[["b", "a"]]), model.predict_proba(frame))
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict_proba(frame), model.predict_proba(frame))


@pytest.mark.parametrize("analysis", [fb.bayes_error, fb.chernoff_bound, fb.bhattacharyya_bound, fb.d_prime])
def test_analysis(model, twin, analysis):
    assert analysis(model).value == pytest.approx(analysis(twin).value, rel=1e-7)


@pytest.mark.parametrize(
    "make",
    [
        lambda model: fb.MinimumRisk.from_model(model, [[0, 4], [1, 0]]),
        lambda model: fb.RejectOption.from_model(model, 0.8),
        fb.Minimax.from_model,
        lambda model: fb.NeymanPearson.from_model(model, 0.01, null_class="short"),
    ],
)
def test_rules(model, twin, make):
    np.testing.assert_allclose(fb.expected_confusion(make(model)), fb.expected_confusion(make(twin)), atol=1e-7)


def test_it_is_trained_as_emissions():
    emissions = fb.DensityClassifier({0: stats.expon(scale=1), 1: stats.expon(scale=10)})
    rows, _ = fb.HiddenMarkovModel.from_parameters([1, 0], [[0.97, 0.03], [0.05, 0.95]], emissions).sample(8000, 0)
    fitted = fb.HiddenMarkovModel(2, Exponential(), random_state=0).fit(rows)
    np.testing.assert_allclose(np.sort(1 / fitted.emissions_.rates_[:, 0]), [1, 10], rtol=0.06)
    np.testing.assert_allclose(np.sort(np.diag(fitted.transitions_)), [0.95, 0.97], atol=0.015)


@pytest.mark.parametrize("base", [Exponential, fb.GaussianClassifier])
def test_a_rule_follows_overridden_posteriors(base):
    class Contrary(base):
        def predict_proba(self, X):
            return super().predict_proba(X)[:, ::-1]

    model = Contrary().fit(X, y)
    expected = model.classes_[model.predict_proba(X).argmax(axis=1)]
    assert np.array_equal(fb.MinimumRisk.from_model(model).predict(X), expected)


@pytest.mark.parametrize(
    ("log_densities", "message"),
    [(lambda self, X: np.zeros(len(X)), r"must give \(rows, classes\)"), (lambda self, X: X * [np.nan, 1], "NaN")],
)
def test_a_wrong_result_is_named_and_the_fit_is_kept(model, log_densities, message, monkeypatch):
    before = model.rates_.copy()
    monkeypatch.setattr(Exponential, "log_densities", log_densities)
    with pytest.raises(ValueError, match=message):
        model.fit(2 * X, y)
    assert np.array_equal(model.rates_, before)


def test_without_sample_class_only_sampling_is_refused():
    class Unsampled(fb.GenerativeClassifier):
        fit_densities, log_densities = Exponential.fit_densities, Exponential.log_densities

    model = Unsampled().fit(np.tile(X, 3), y)
    assert fb.MinimumRisk.from_model(model).predict([[9, 9, 9]]).tolist() == ["long"]
    with pytest.raises(ValueError, match="sample"):
        fb.bayes_error(model)
