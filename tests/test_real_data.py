"""The default calls, on the test rows of public data."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_wine
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import fastbayes as fb
from tests.data import public_costs, public_split, public_table

G = fb.GaussianClassifier


@pytest.mark.parametrize(("name", "cost"), [("bank_marketing", 0.365), ("churn", 49.5), ("german_credit", 0.53)])
def test_naive_bayes_beats_the_priors_and_knows_its_cost(name, cost):
    X, y, X_test, y_test, loss, features = public_costs(name)
    rule = fb.MinimumRisk(fb.NaiveBayes(features), loss).fit(X, y)
    report = fb.evaluate(rule, X_test, y_test)
    assert report.risk.value < cost < report.baseline
    assert (
        abs(rule.risk_estimate_.value - report.risk.value) < rule.risk_estimate_.uncertainty + report.risk.uncertainty
    )
    assert name == "german_credit" or report.forecast == pytest.approx(report.risk.value, rel=0.1)


@pytest.mark.parametrize(("name", "most"), [("satellite", 1.0), ("letter", 0.7)])
def test_rejecting_some_rows_beats_rejecting_all(name, most):
    X, y, *test = public_split(name)
    assert np.mean([-fb.RejectOption(G(), cost=c).fit(X, y).score(*test) / c for c in (0.01, 0.03, 0.1)]) < most


@pytest.mark.parametrize(
    ("name", "error", "log_loss"),
    [("satellite", 0.13, 0.34), ("letter", 0.125, 0.4), ("vowel", 0.45, 1.15), ("indian_pines", 0.255, 0.78)],
)
def test_tuned_and_calibrated(name, error, log_loss):
    X, y, *test = public_split(name)
    speakers = np.arange(len(y)) // 66 if name == "vowel" else None
    report = fb.evaluate(fb.Calibrated(G(shrinkage="auto", tails="auto")).fit(X, y, groups=speakers), *test)
    assert report.risk.value < error
    assert report.log_loss < log_loss


@pytest.mark.parametrize("name", ["digits", "ionosphere"])
def test_automatic_shrinkage_is_no_worse_than_none(name):
    X, y = load_digits(return_X_y=True) if name == "digits" else public_table(name)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.4, random_state=0, stratify=y)
    plain, shrunk = (fb.evaluate(G(shrinkage=s).fit(X, y), X_test, y_test) for s in (0, "auto"))
    assert shrunk.risk.value <= plain.risk.value
    assert shrunk.log_loss <= plain.log_loss


def test_automatic_shrinkage_with_the_predictive():
    X, y, *test = public_split("indian_pines")
    assert G(shrinkage="auto", predictive=True).fit(X, y).score(*test) > 0.73


@pytest.mark.parametrize("rows", [13, 14])
def test_wine_with_few_rows(rows):
    X, y = load_wine(return_X_y=True)
    scores = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        train = np.isin(np.arange(y.size), [rng.permutation(np.flatnonzero(y == k))[:rows] for k in range(3)])
        scores.append(G().fit(X[train], y[train]).score(X[~train], y[~train]))
    assert np.mean(scores) > 0.92


@pytest.mark.parametrize("kind", [fb.NaiveBayes, fb.TAN, fb.SPODE, fb.AODE])
@pytest.mark.parametrize("values", [100, 2000, 10**9])
def test_a_useless_column_of_many_values_does_no_harm(kind, values):
    X, y, X_test, y_test = public_split("bank_marketing")
    rng = np.random.default_rng(0)
    noisy, noisy_test = (rows.assign(junk=rng.integers(values, size=len(rows)).astype(str)) for rows in (X, X_test))
    plain, spoiled = (
        roc_auc_score(y_test, kind().fit(train, y).predict_proba(test)[:, 1])
        for train, test in ((X, X_test), (noisy, noisy_test))
    )
    assert spoiled > plain - (0.006 if values == 100 else 1e-4)


def test_priors_are_estimated_rightly_with_no_drift():
    X, y, X_test, _ = public_split("bank_marketing")
    for model in (
        fb.NaiveBayes(),
        fb.NaiveBayes(dict.fromkeys(X.select_dtypes("number"), "gaussian")),
        fb.Calibrated(fb.NaiveBayes()),
    ):
        assert fb.estimate_priors(model.fit(X, y), X_test)[1] == pytest.approx(0.116, abs=0.01)
    X, y, X_test, _ = public_split("churn")
    with pytest.raises(ValueError, match="too far off"):
        fb.estimate_priors(G().fit(X.iloc[:, :-2], y), X_test)
