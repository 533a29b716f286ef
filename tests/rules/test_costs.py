"""Costs from columns, forbidden actions, caps on actions, and `evaluate`."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score, confusion_matrix, log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import fastbayes as fb
from tests.data import problem

G = fb.GaussianClassifier
AMOUNT = fb.column("amount")
LOSS = {
    "good": {"approve": 0, "review": 150, "decline": 0.12 * AMOUNT},
    "bad": {"approve": 0.6 * AMOUNT, "review": 150, "decline": 0},
}


def loans(n, seed=0):
    rng = np.random.default_rng(seed)
    bad = rng.random(n) < 0.2
    frame = pd.DataFrame({"score": rng.normal(1.5 * bad), "amount": rng.lognormal(8, 1, n)})
    return frame.assign(kind=np.where(rng.random(n) < 0.3 + 0.3 * bad, "new", "old")), np.where(bad, "bad", "good")


def tables(frame):
    """(rows, classes, actions), with "bad" first."""
    amount, zero = frame["amount"].to_numpy(), np.zeros(len(frame))
    return np.array([[0.6 * amount, zero + 150, zero], [zero, zero + 150, 0.12 * amount]]).transpose(2, 0, 1)


X, y = loans(3000)


@pytest.fixture(scope="module")
def rule():
    return fb.MinimumRisk(fb.NaiveBayes(), LOSS).fit(X, y)


def test_arithmetic():
    a, b = fb.column("a"), fb.column(2)
    assert repr(np.float64(2) * (a - b / 4) + 1 - a) == "column('a') + -0.5 * column(2) + 1.0"
    assert 3 - a == -a + 3 == sum([a * -1, 3])
    for wrong in (lambda: a * b, lambda: a * np.inf, lambda: a + "x", lambda: fb.column([1, 2])):
        with pytest.raises(ValueError, match="column"):
            wrong()


def test_costs_are_read_from_any_container(rule):
    risks = np.einsum("ik,ika->ia", rule.predict_proba(X), tables(X))
    expected, file = rule.actions_[risks.argmin(axis=1)], io.BytesIO()
    assert_allclose(rule.conditional_risk(X), risks)
    fb.save(rule, file)
    for rows in (X, X[X.columns[::-1]], pl.from_pandas(X), X.to_dict("records"), X.to_numpy(), dd.from_pandas(X, 3)):
        assert_array_equal(np.asarray(fb.load(io.BytesIO(file.getvalue())).predict(rows)), expected)
    assert_array_equal(rule.predict(X, out=np.empty_like(expected)), expected)
    assert_array_equal(rule.predict(X.to_numpy().reshape(50, 60, 3)), expected.reshape(50, 60))
    assert [rule.predict(row)[0] for row in (X.iloc[5], X.iloc[5].to_dict())] == [expected[5]] * 2
    assert_array_equal(rule.predict({**X, "amount": 900}), rule.predict(X.assign(amount=900)))
    assert rule.score(X, y) == pytest.approx(rule.score(X, y, loss=tables(X)))
    assert rule.loss_[0, 0] == 0.6 * AMOUNT


def test_a_cost_column_need_not_be_a_feature():
    steps = make_column_transformer(("passthrough", ["score"]))
    for model in (make_pipeline(steps, G()), make_pipeline(steps, LogisticRegression()), fb.TAN({"amount": "ignore"})):
        search = GridSearchCV(fb.MinimumRisk(model, LOSS), {"calibration": [True, False]}, cv=2).fit(X, y)
        assert -150 < search.best_score_ < 0
    rows = X[["score", "amount"]].to_numpy()
    by_number = fb.MinimumRisk(G(), [[0, fb.column(1)], [300, 0]]).fit(rows, y)
    assert_allclose(by_number.conditional_risk(rows)[:, 1], by_number.predict_proba(rows)[:, 0] * rows[:, 1])


def test_what_column_costs_refuse(rule):
    gappy = X.assign(amount=X["amount"].where(X.index != 1234))
    for call, message in [
        (lambda: rule.predict(gappy), "row 1234 has no value for the cost"),
        (lambda: fb.MinimumRisk(fb.NaiveBayes(), LOSS).fit(gappy, y), "row 1234 has no value for the cost"),
        (lambda: fb.MinimumRisk(fb.NaiveBayes(), LOSS).fit(X.rename(columns={"amount": "Amount"}), y), "Did you mean"),
        (lambda: fb.MinimumRisk(G(), LOSS, calibration=False).fit(X[["score"]].to_numpy(), y), "no names"),
        (lambda: fb.expected_risk(rule), "Use evaluate"),
        (lambda: fb.Minimax(fb.NaiveBayes(), LOSS).fit(X, y), "Only MinimumRisk"),
        (lambda: fb.decide([[0.5, 0.5]], [[0, AMOUNT], [1, 0]]), "does not have"),
        (lambda: fb.MinimumRisk.from_model(rule.estimator_, LOSS, max_rate={"review": 0.1}), "Use fit"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_an_infinite_cost_forbids_an_action():
    rule = fb.MinimumRisk.from_model(G.from_parameters([0, 4], 1), [[0, 1, 0.3], [np.inf, 0, 0.3]])
    assert rule.predict([-1e4, 0, 4]).tolist() == [2, 2, 1]  # however far the posterior underflows
    assert np.isinf(rule.conditional_risk(np.float32([-1e4]))).tolist() == [[True, False, False]]
    assert fb.decide([[1, 0], [0.999, 0.001]], [[0, 1], [np.inf, 0]]).tolist() == [0, 1]
    closed = X.assign(fee=np.where(X.index % 2, np.inf, 1.0))
    loss = {label: costs | {"review": fb.column("fee")} for label, costs in LOSS.items()}
    fitted = fb.MinimumRisk(fb.NaiveBayes({"fee": "ignore"}), loss).fit(closed, y)
    reviewed = fitted.predict(closed) == "review"
    assert reviewed[::2].mean() > 0.9
    assert not reviewed[1::2].any()
    assert np.isfinite(fb.evaluate(fitted, closed, y).risk.value + fitted.risk_estimate_.value)
    with pytest.raises(ValueError, match="forbids every action for row 1"):
        fb.decide([[1, 0], [0.5, 0.5]], [[0, np.inf], [np.inf, 0]])
    for bad in (-np.inf, np.nan):
        with pytest.raises(ValueError, match="finite"):
            fb.decide([[0.5, 0.5]], [[0, bad], [1, 0]])


@pytest.mark.parametrize("caps", [{"review": 0.03}, {"review": 0.05, "decline": 0.1}, {"review": 0}, {"review": 0.9}])
def test_max_rate_holds_on_new_rows(caps):
    rule, (later, _) = fb.MinimumRisk(fb.NaiveBayes(), LOSS, max_rate=caps).fit(*loans(20_000)), loans(50_000, 1)
    actions = rule.predict(later)
    assert_array_equal(actions, rule.actions_[(rule.conditional_risk(later) + rule.prices_).argmin(axis=1)])
    for action, price in zip(rule.actions_.tolist(), rule.prices_, strict=True):
        share = np.mean(actions == action)
        assert share == pytest.approx(caps[action], rel=0.12) if price else share <= caps.get(action, 1)


def test_max_rate_from_a_model_and_in_analysis():
    loss = [[0, 1, 0.1, 0.11], [4, 0, 0.1, 0.11]]
    rule = fb.MinimumRisk.from_model(G.from_parameters([0, 2], 1), loss, max_rate={2: 0.05})
    assert_allclose(fb.expected_confusion(rule).mean(axis=0)[2], 0)  # tied with the other on every row
    rule = fb.MinimumRisk.from_model(G.from_parameters([0, 2], 1), loss, max_rate={2: 0.05, 3: 0.1})
    table = fb.expected_confusion(rule)
    assert (table.mean(axis=0)[2:] <= [0.052, 0.103]).all()
    assert table.mean(axis=0)[2:].sum() > 0.04
    assert_allclose(fb.expected_risk(rule).value, (table * loss).sum() / 2)
    for caps, message in [
        ({7: 0.1}, "not one of the actions"),
        (0.1, "must be a dict"),
        ({2: 2}, "number"),
        (dict.fromkeys(range(4), 0.5), "Leave one free"),
    ]:
        with pytest.raises(ValueError, match=message):
            fb.MinimumRisk(G(), loss, max_rate=caps).fit(*problem(classes=2))
    with pytest.raises(ValueError, match="needs at least 1000 rows"):
        fb.MinimumRisk(G(), loss, max_rate={2: 0.001}).fit(*problem(classes=2))


def test_evaluate_against_plain_formulas(rule):
    later, labels = loans(4000, 1)
    weights, truth, rows = np.arange(4000) % 3, (labels == "good").astype(int), np.arange(4000)
    report, posteriors = fb.evaluate(rule, later, labels, weights), rule.predict_proba(later)
    risks = np.einsum("ik,ika->ia", posteriors, tables(later))
    losses = tables(later)[rows, truth, risks.argmin(axis=1)].repeat(weights)
    blind = np.einsum("k,ika->ia", rule.priors_, tables(later)).argmin(axis=1)
    assert report.risk.value == pytest.approx(losses.mean()) == pytest.approx(-rule.score(later, labels, weights))
    assert 1 < report.risk.uncertainty / (1.96 * losses.std() / np.sqrt(losses.size)) < 1.4
    assert report.forecast == pytest.approx(np.average(risks.min(axis=1), weights=weights))
    assert report.baseline == pytest.approx(np.average(tables(later)[rows, truth, blind], weights=weights))
    assert report.log_loss == pytest.approx(log_loss(labels, posteriors, sample_weight=weights))
    assert report.kappa == pytest.approx(cohen_kappa_score(truth, posteriors.argmax(axis=1), sample_weight=weights))
    assert_allclose(report.confusion, confusion_matrix(truth, risks.argmin(axis=1), sample_weight=weights)[:2])
    assert str(report).splitlines()[-3].split() == ["true", "\\", "action", "approve", "review", "decline"]


def test_evaluate_takes_every_rule_and_model():
    rows, labels = problem(600, 4, 3)
    for subject in (G(), LogisticRegression(), fb.Calibrated(G())):
        subject.fit(rows, labels)
        assert fb.evaluate(subject, rows, labels).risk.value == pytest.approx(1 - subject.score(rows, labels))
        assert fb.evaluate(subject, rows, labels, loss=2 - 2 * np.eye(3)).baseline == pytest.approx(
            2 * np.mean(labels != 0)
        )
    careful = fb.RejectOption(G(), cost=0.1).fit(rows, labels)
    report = fb.evaluate(careful, rows.reshape(20, 30, 4), labels.reshape(20, 30))
    assert (report.risk.value, report.baseline) == pytest.approx((-careful.score(rows, labels), 0.1))
    for other in (fb.Minimax(G()), fb.NeymanPearson(G(), null_class=0)):
        other.fit(rows, labels)
        assert_array_equal(fb.evaluate(other, rows, labels).confusion, confusion_matrix(labels, other.predict(rows)))
    with pytest.raises(ValueError, match="depend on each other"):
        fb.evaluate(fb.SequenceClassifier(G()).fit(rows, labels), rows, labels)
