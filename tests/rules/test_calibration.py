"""Calibration, alone and in rules, against a slow oracle."""

import io
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from scipy.special import log_softmax, softmax
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import fastbayes as fb
from tests.data import problem, with_gaps

G = fb.GaussianClassifier


def echoed(n, classes=2, seed=0, priors=None):
    """Four near copies of one column, which naive Bayes counts four times."""
    x, y = G.from_parameters(2.0 * np.arange(classes), 1, priors=priors).sample(n, random_state=seed)
    return x + 0.05 * np.random.default_rng(seed).standard_normal((n, 4)), y


def oracle(scores, priors, slope, knee, ceiling, biases):
    gaps = scores.max(axis=1, keepdims=True) - scores
    calibrated = np.where(np.isinf(gaps), -ceiling, -slope * knee * np.log1p(gaps / knee)) + biases
    return log_softmax(calibrated * gaps.any(axis=1, keepdims=True) + np.log(priors), axis=1)


def log_loss(model, X, y):
    return fb.evaluate(model, X, y).log_loss


@pytest.mark.kernels
@pytest.mark.parametrize("classes", [2, 3, 9])
def test_posteriors_follow_the_formula(classes):
    X, y = echoed(3000, classes)
    model = fb.Calibrated(G("diagonal")).fit(X, y)
    rows = np.vstack([with_gaps(X[:77], 0.3), np.full(4, np.nan), np.full(4, 1e6)])
    expected = oracle(model.estimator_.log_likelihood(rows), model.priors_, **model.calibration_)
    assert_allclose(model.predict_log_proba(rows), expected, atol=1e-6)
    assert_allclose(model.predict_proba(rows)[-2], model.priors_)
    assert_allclose(model.predict_proba(rows.astype(np.float32)), np.exp(expected), atol=1e-4)
    assert_array_equal(np.vstack([model.predict_proba(row[None]) for row in rows]), model.predict_proba(rows))
    assert np.isfinite(model.predict_log_proba(np.full((1, 4), 1e300))).all()


def test_the_fit_reaches_the_least_log_loss():
    X, y = echoed(4000, 3)
    known = G.from_parameters(np.tile([[0.3], [2], [4]], 4), 1)
    scores, priors = known.log_likelihood(X), np.bincount(y) / y.size

    def loss(p):
        return -oracle(scores, priors, *np.exp(p[:2]), np.inf, np.append(p[2:], 0))[np.arange(y.size), y].sum()

    best = optimize.minimize(loss, [-1, 3, 0, 0], bounds=[(-9, 3), (-3, np.log(256)), (-5, 5), (-5, 5)]).fun
    assert y.size * log_loss(fb.Calibrated(known).fit(X, y).with_priors(priors), X, y) < best + 2


def test_a_true_model_stays_and_a_useless_one_gives_the_priors():
    for seed in range(10):
        X, y = problem(2000, 3, 2 + seed % 2, seed)
        rule = fb.MinimumRisk(G()).fit(X, y)
        assert rule.calibration_ is None
        assert_array_equal(rule.predict_proba(X), G().fit(X, y).predict_proba(X))
    rng = np.random.default_rng(0)
    noise, labels = rng.standard_normal((400, 30)), rng.random(400) < 0.3
    rule = fb.MinimumRisk(G()).fit(noise, labels)
    assert_allclose(rule.predict_proba(noise)[:, 1], labels.mean())
    with pytest.raises(ValueError, match="say nothing about the classes"):
        fb.estimate_priors(rule, noise)


def test_what_auto_leaves_alone():
    X, y = echoed(2000)
    fitted = G("diagonal").fit(X, y)
    for estimator in (G.from_parameters(fitted.means_, 1), FrozenEstimator(fitted), GaussianNB()):
        assert fb.MinimumRisk(estimator).fit(X, y).calibration_ is None
        asked = fb.MinimumRisk(estimator, calibration=True).fit(X, y)
        assert log_loss(asked, *echoed(5000, seed=1)) < 0.38
    assert fb.MinimumRisk(make_pipeline(StandardScaler(), G("diagonal"))).fit(X, y).calibration_ is not None
    for rule, reason in [
        (fb.MinimumRisk(G("diagonal")).fit(X[:40], y[:40]), "under 50 rows"),
        (fb.MinimumRisk(G("diagonal"), calibration=False).fit(X, y), "calibration is False"),
        (fb.MinimumRisk(GaussianNB()).fit(X, y), "not one of our models"),
        (fb.MinimumRisk.from_model(fitted), "not fitted to rows"),
    ]:
        assert rule.calibration_ is None
        with pytest.raises(AttributeError, match=reason):
            _ = rule.risk_estimate_
    with pytest.raises(ValueError, match="from_model trusts the model"):
        fb.MinimumRisk.from_model(fitted, calibration=True)
    with pytest.raises(ValueError, match="depend on each other"):
        fb.MinimumRisk(fb.SequenceClassifier(G()), calibration=True).fit(X, y)


def test_a_rule_is_the_same_as_a_rule_round_calibrated():
    X, y = echoed(2000, 3)
    loss = [[0, 1, 2], [4, 0, 1], [9, 4, 0]]
    inside, outside = (fb.MinimumRisk(m, loss).fit(X, y) for m in (G("diagonal"), fb.Calibrated(G("diagonal"))))
    assert inside.risk_estimate_ == outside.risk_estimate_
    assert_array_equal(inside.predict_proba(X), outside.estimator_.predict_proba(X))
    assert_array_equal(inside.predict(X), fb.MinimumRisk.from_model(outside.estimator_, loss).predict(X))
    assert_allclose(inside.conditional_risk(X), inside.predict_proba(X) @ loss)


@pytest.mark.parametrize(
    "make", [lambda m: fb.MinimumRisk(m, [[0, 1], [5, 0]]), lambda m: fb.RejectOption(m, cost=0.2)]
)
def test_the_risk_estimate_covers_the_real_risk(make):
    X, y = echoed(100_000, seed=99)
    rules = [make(G("diagonal")).fit(*echoed(600, seed=seed)) for seed in range(40)]
    assert sum(abs(r.risk_estimate_.value + r.score(X, y)) < r.risk_estimate_.uncertainty for r in rules) >= 35


def test_the_model_keeps_its_own_priors():
    X, y = echoed(20_000, priors=[0.9, 0.1])
    rule, balanced = fb.MinimumRisk(G("diagonal", priors="equal")).fit(X, y), echoed(50_000, seed=1)
    assert_allclose(rule.predict_proba([[1.0] * 4]), [[0.5, 0.5]], atol=0.04)
    assert abs(rule.risk_estimate_.value + rule.score(*balanced)) < 0.012
    assert_allclose(
        fb.MinimumRisk(G("diagonal")).fit(X, y).with_priors("equal").predict_proba(X), rule.predict_proba(X)
    )


def test_groups_are_held_out_whole():
    rng, groups = np.random.default_rng(0), np.arange(1200) // 20
    X, y = rng.standard_normal((60, 12))[groups] + 0.05 * rng.standard_normal((1200, 12)), groups % 2
    assert fb.MinimumRisk(fb.KNNClassifier()).fit(X, y).risk_estimate_.value < 0.01
    for cv in (5, GroupKFold(4)):
        honest = fb.MinimumRisk(fb.KNNClassifier(), cv=cv).fit(X, y, groups=groups.astype(str)).risk_estimate_
        assert abs(honest.value - 0.5) < honest.uncertainty < 0.2
    assert fb.Minimax(fb.KNNClassifier()).fit(X, y, groups=groups).risk_ > 0.35
    with pytest.raises(ValueError, match="independent held-out rows"):
        fb.NeymanPearson(G()).fit(X, y, groups=groups)
    for bad, message in [
        (groups[:5], "an entry for each"),
        (0 * groups, "only one group"),
        (np.where(groups, groups, np.nan), "missing"),
    ]:
        with pytest.raises(ValueError, match=message):
            fb.MinimumRisk(G()).fit(X, y, groups=bad)
    with pytest.raises(ValueError, match="splits some of the groups"):
        fb.Calibrated(G(), KFold(3, shuffle=True, random_state=0)).fit(X, y, groups=groups)


def test_neyman_pearson_keeps_its_cap_on_groups():
    def sample(seed, n_groups):
        rng, groups = np.random.default_rng(seed), np.arange(10 * n_groups) // 10
        return (
            (rng.standard_normal(n_groups)[groups] + 0.3 * rng.standard_normal(groups.size) + 2 * (groups % 2))[
                :, None
            ],
            groups % 2,
            groups,
        )

    X, y, _ = sample(0, 20_000)
    rules = [fb.NeymanPearson(G(), 0.1).fit(*(s := sample(seed, 200))[:2], groups=s[2]) for seed in range(1, 61)]
    assert sum(rule.predict(X[y == 0]).mean() > 0.1 for rule in rules) <= 7


def test_zero_votes_and_impossible_rows_are_calibrated():
    X, y = echoed(3000)
    assert log_loss(fb.KNNClassifier(3).fit(X, y), *echoed(3000, seed=1)) == np.inf
    model, (rows, labels) = fb.Calibrated(fb.KNNClassifier(3)).fit(X, y), echoed(30_000, seed=1)
    for posterior in np.unique(posteriors := model.predict_proba(rows)[:, 1]):  # one for each count of votes
        assert labels[posteriors == posterior].mean() == pytest.approx(posterior, abs=0.04)
    codes = np.column_stack([X.round(), np.arange(3000) % 1400 // 7])
    for model in (fb.NaiveBayes("categorical", alpha=0), fb.TAN("categorical", unknown="error")):
        assert fb.MinimumRisk(model).fit(codes, y).risk_estimate_.value < 0.3


def test_a_fold_that_fails_leaves_the_rule_plain():
    X, y = echoed(200)
    X = X.round()
    X[0, 0] = 99
    with pytest.warns(UserWarning, match="not calibrated"):
        rule = fb.MinimumRisk(make_pipeline(OneHotEncoder(), fb.NaiveBayes("bernoulli"))).fit(X, y)
    assert rule.score(X, y) > -0.25


def test_unlabelled_rows_and_a_class_of_one_row():
    X, y = echoed(600)
    partly = np.where(np.arange(600) % 2, y, np.nan)
    assert fb.MinimumRisk(fb.MixtureClassifier(1, "diagonal")).fit(X, partly).calibration_ is not None
    y[0] = 2
    assert_allclose(fb.RejectOption(G("diagonal"), cost=0.1).fit(X, y).predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize("share", [0.5, 0.002])
def test_large_and_lazy_data_use_a_bounded_sample(share, monkeypatch):
    X, y = echoed(300_000, priors=[1 - share, share])
    frame, sizes, fit = pd.DataFrame(X, columns=list("abcd")).assign(y=y), [], G.fit
    loss = [[0, 1], [1 / share, 0]]
    expected = fb.MinimumRisk(G("diagonal"), loss).fit(X, y)
    assert abs(expected.risk_estimate_.value + expected.score(X, y)) < expected.risk_estimate_.uncertainty
    assert_allclose(expected.predict_proba(X)[:, 1].mean(), y.mean(), rtol=0.05)
    monkeypatch.setattr(
        G, "fit", lambda self, X, *a, **k: (sizes.append(0 if hasattr(X, "dask") else len(X)), fit(self, X, *a, **k))[1]
    )
    lazy = dd.from_pandas(frame, 7)
    for rows, labels in [(da.from_array(X, 70_001), y), (lazy[list("abcd")], lazy.y)]:
        rule = clone(expected).fit(rows, labels)
        assert_allclose(rule.predict_proba(X[:99]), expected.predict_proba(X[:99]), atol=1e-6)
    assert 0 < max(sizes) < 40_000


@pytest.mark.parametrize(("classes", "outliers"), [(2, None), (3, None), (2, 0.05)])
def test_analysis_of_a_calibrated_rule(classes, outliers):
    X, y = echoed(3000, classes)
    for columns in (2, 4):
        rule = fb.RejectOption(G("diagonal"), cost=0.2, outlier_rate=outliers).fit(X[:, :columns], y)
        assert rule.calibration_ is not None
        for truth in (rule.estimator_, G().fit(X[:, :columns] * [1, 1.1, 1, 1][:columns], y)):
            rows, labels = truth.sample(200_000, random_state=1)
            counted = fb.evaluate(rule, rows, labels).confusion
            table = fb.expected_confusion(rule, None if truth is rule.estimator_ else truth, tolerance=0.01)
            assert_allclose(table, counted / counted.sum(axis=1, keepdims=True), atol=0.007)
        assert fb.bayes_error(rule, tolerance=0.01) == fb.bayes_error(rule.estimator_, tolerance=0.01)


def test_other_rules_and_sequences_take_a_calibrated_model():
    X, y = echoed(4000)
    model = fb.Calibrated(G("diagonal")).fit(X, y)
    rows, labels = model.estimator_.sample(200_000, random_state=0)
    detector = fb.NeymanPearson.from_model(model, 0.01)
    assert_allclose(detector.predict(rows[labels == 0]).mean(), 0.01, rtol=0.1)
    assert_allclose(np.ptp(fb.Minimax.from_model(model).class_risks_), 0, atol=1e-8)
    order = np.argsort(np.arange(4000) // 200 * 2 + y, kind="stable")
    assert fb.SequenceClassifier(fb.Calibrated(G("diagonal"))).fit(X[order], y[order]).score(X[order], y[order]) > 0.97


def test_rates_hold_on_calibrated_scores():
    rule = fb.RejectOption(G("diagonal"), rate=0.2).fit(*echoed(8000))
    assert_allclose(rule.rejected(echoed(50_000, seed=1)[0]).mean(), 0.2, atol=0.015)
    rule = fb.RejectOption(G("diagonal"), outlier_rate=0.05).fit(*echoed(8000))
    assert_allclose(rule.rejected(echoed(50_000, seed=1)[0]).mean(), 0.05, atol=0.008)


@pytest.mark.parametrize(
    "estimator", [G("diagonal"), GaussianNB(), LogisticRegression(class_weight="balanced")], ids=repr
)
def test_with_priors_and_estimate_priors(estimator):
    X, y = echoed(20_000, priors=[0.7, 0.3])
    later, _ = echoed(50_000, seed=1, priors=[0.1, 0.9])
    for model in (fb.Calibrated(estimator).fit(X, y), fb.MinimumRisk(estimator, calibration=True).fit(X, y)):
        priors = fb.estimate_priors(model, later)
        assert_allclose(priors, [0.1, 0.9], atol=0.02)
        moved, before = model.with_priors(priors), model.predict_proba(X)
        assert_allclose(
            moved.predict_proba(X), softmax(np.log(before) + np.log(priors / model.priors_), axis=1), atol=1e-9
        )
        assert_array_equal(moved.predict(X), moved.predict_proba(X).argmax(axis=1))
        assert_array_equal(pickle.loads(pickle.dumps(moved)).predict_proba(X), moved.predict_proba(X))
        assert_allclose(moved.with_priors(model.priors_).predict_proba(X), before, atol=1e-12)
        assert not hasattr(moved, "risk_estimate_")


def test_with_priors_on_every_rule():
    X, y = problem(2000, 2, 2)
    model = G().fit(X, y)
    for kind, options in [
        (fb.MinimumRisk, {}),
        (fb.RejectOption, {"rate": 0.1}),
        (fb.Minimax, {}),
        (fb.NeymanPearson, {}),
    ]:
        moved = kind.from_model(model, **options).with_priors([0.1, 0.9])
        assert_array_equal(moved.predict(X), kind.from_model(model.with_priors([0.1, 0.9]), **options).predict(X))
        assert_allclose(moved.estimator_.priors_, [0.1, 0.9])
    for rule in (fb.Minimax(GaussianNB()).fit(X, y), fb.NeymanPearson(G()).fit(X, y)):
        assert_array_equal(rule.with_priors([0.1, 0.9]).predict(X), rule.predict(X))
    for rule in (fb.RejectOption(G(), rate=0.1), fb.MinimumRisk(G(), max_rate={1: 0.1})):
        with pytest.raises(ValueError, match="with the old priors"):
            rule.fit(X, y).with_priors("equal")
    with pytest.raises(ValueError, match="does not say which priors"):
        fb.MinimumRisk(LogisticRegression()).fit(X, y).with_priors("equal")


def test_a_saved_rule_keeps_its_calibration_and_estimate():
    rule, file = fb.RejectOption(G("diagonal"), cost=0.1).fit(*(data := echoed(900))), io.BytesIO()
    fb.save(rule, file)
    loaded = fb.load(io.BytesIO(file.getvalue()))
    assert loaded.risk_estimate_ == rule.risk_estimate_
    assert_array_equal(loaded.predict_proba(data[0]), rule.predict_proba(data[0]))


@pytest.mark.parametrize("kind", [fb.MinimumRisk, fb.Minimax, fb.NeymanPearson, fb.Calibrated, fb.SequenceClassifier])
@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(5, min_samples_leaf=20, random_state=0),
        BaggingClassifier(make_pipeline(StandardScaler(), G()), 3, random_state=0),
        HistGradientBoostingClassifier(max_iter=10),
        CalibratedClassifierCV(LinearSVC(), cv=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_ensembles_and_meta_estimators_can_be_wrapped(kind, estimator):
    X, y = echoed(600)
    model = kind(estimator).fit(X, y)
    assert np.mean(model.predict_proba(X).argmax(axis=1) == y) > 0.8
    assert y[model.predict(X) == 1].mean() > 0.75
