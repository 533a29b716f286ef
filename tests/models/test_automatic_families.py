"""What "auto" makes of each column, and the families "binned" and "ignore"."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastbayes as fb

KINDS = [fb.NaiveBayes, fb.TAN, fb.SPODE, fb.AODE]


def columns(n, seed=0):
    rng = np.random.default_rng(seed)
    y = (rng.random(n) < 0.3).astype(int)
    frame = {
        "normal": rng.normal(y, 1 + y),
        "rounded": rng.normal(40 + 5 * y, 10).round(),
        "flag": (rng.random(n) < 0.2 + 0.3 * y).astype(int),
        "skewed": rng.lognormal(y, 1),
        "zeros": np.where(rng.random(n) < 0.8 - 0.2 * y, 0, rng.normal(9, 1, n)),
        "few": rng.binomial(3, 0.3 + 0.3 * y) * 10.0,
        "constant": np.zeros(n),
        "text": rng.choice(["a", "b"], n),
        "id": [f"row {i}" for i in range(n)],
    }
    return pd.DataFrame(frame), y


X, y = columns(4000)
FAMILIES = ["gaussian", "gaussian", "bernoulli", "binned", "binned", "binned", "gaussian", "categorical", "ignore"]


@pytest.mark.parametrize("n", [2000, 100_000])
def test_each_column_gets_its_family(n):
    frame, labels = columns(n)
    model = fb.NaiveBayes().fit(frame, labels)
    assert list(model.features_.values()) == FAMILIES
    lazy = dd.from_pandas(frame.assign(y=labels), 7)
    for other in (fb.NaiveBayes().fit(lazy[list(frame)], lazy.y), fb.NaiveBayes().fit(pl.from_pandas(frame), labels)):
        assert_allclose(other.predict_proba(frame[:500]), model.predict_proba(frame[:500]), atol=1e-10)


def test_gaussian_columns_stay_gaussian():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        labels = rng.integers(2 + seed % 5, size=(n := int(30 * 1.1**seed)))
        model = fb.NaiveBayes().fit(
            rng.normal(labels[:, None], 1, (n, 10)), labels, rng.integers(1, 1 + seed % 3 + 1, n)
        )
        assert set(model.features_.values()) == {"gaussian"}


def test_rare_flags_do_no_harm():
    def sample(seed):
        rng = np.random.default_rng(seed)
        labels = rng.random(2000) < 0.05
        return np.column_stack([rng.normal(2 * labels), rng.random((2000, 20)) < 0.005]), labels

    for unit in (1, 7):
        rows, labels = sample(0)
        assert fb.NaiveBayes().fit(unit * rows, labels).score(unit * sample(1)[0], sample(1)[1]) > 0.95


@pytest.mark.kernels
@pytest.mark.parametrize("edges", [[0.5, 1, 3, 1e9], np.linspace(0.01, 9, 100)])
def test_a_binned_column_is_a_categorical_one_over_its_bins(edges):
    values = X[["skewed"]].mask(X[["flag"]].to_numpy() > 0)
    codes = np.where(values.isna(), np.nan, np.searchsorted(edges, values, "right"))
    model = fb.NaiveBayes({"skewed": edges}).fit(values, y)
    counts = np.array(
        [np.bincount(codes[(y == k) & ~np.isnan(codes[:, 0]), 0].astype(int), minlength=len(edges) + 1) for k in (0, 1)]
    )
    tables = (counts + 1) / (counts + 1).sum(axis=1, keepdims=True)
    assert_allclose(model.tables_["skewed"], tables)
    assert_array_equal(model.bin_edges_["skewed"], edges)
    joint = np.where(np.isnan(codes), 1, tables.T[np.nan_to_num(codes[:, 0]).astype(int)]) * model.priors_
    for rows in (values, values.to_numpy(), values.to_numpy(object)):
        assert_allclose(model.predict_proba(rows), joint / joint.sum(axis=1, keepdims=True))
        assert_allclose(model.predict_proba(rows[:9]), model.predict_proba(rows)[:9])


def test_wild_values_keep_the_outer_posteriors_and_are_outliers():
    rule = fb.RejectOption(fb.NaiveBayes(), outlier_rate=0.01).fit(X, y)
    wild, high = (X[:200].assign(skewed=value) for value in (1e8, X["skewed"].max() / 3))
    assert_allclose(rule.predict_proba(wild), rule.predict_proba(high))
    assert rule.rejected(wild).mean() > 0.95 > 0.05 > rule.rejected(high).mean()


def test_a_value_that_a_flag_never_had_counts_as_unseen():
    model = fb.NaiveBayes().fit(X, y)
    assert_allclose(model.predict_proba(X.assign(flag=2)), model.predict_proba(X.assign(flag=np.nan)))
    assert (model.log_likelihood(X.assign(flag=2)) < model.log_likelihood(X.assign(flag=np.nan)) - 8).all()
    for strict in (fb.NaiveBayes(unknown="error"), fb.NaiveBayes({"flag": "bernoulli"})):
        with pytest.raises(ValueError, match="0 or 1"):
            strict.fit(X, y).predict(X.assign(flag=2))


def test_flags_are_found_whatever_the_chunks():
    rows = np.array([[0, 0, 1], [0, 1, 1], [1, 0, 1], [1, 1, 1], [0, 2.5, 1], [1, 0, 1]])
    labels, streamed = np.array([0, 1] * 3), fb.NaiveBayes()
    whole = fb.NaiveBayes().fit(rows, labels)
    for row, label in zip(rows, labels, strict=True):
        streamed.partial_fit([row], [label])
    for model in (
        whole,
        streamed,
        fb.NaiveBayes().fit(rows[:4], labels[:4]).merge(fb.NaiveBayes().fit(rows[4:], labels[4:])),
    ):
        assert list(model.features_.values()) == ["bernoulli", "gaussian", "gaussian"]
        assert_allclose(model.predict_proba(rows), whole.predict_proba(rows))


@pytest.mark.parametrize("kind", KINDS)
def test_the_first_rows_set_the_bins(kind):
    rows = X.drop(columns="constant")
    first = kind().fit(rows[:2000], y[:2000])
    features = first.features_ | first.bin_edges_
    expected = kind(features).fit(rows, y).predict_proba(rows)
    assert_allclose(first.merge(kind(features).fit(rows[2000:], y[2000:])).predict_proba(rows), expected)
    with pytest.raises(ValueError, match=r"first.features_ \| first.bin_edges_"):
        first.merge(kind().fit(rows[2000:], y[2000:]))
    assert_allclose(first.partial_fit(rows[2000:], y[2000:]).predict_proba(rows), expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [5, 4000])
def test_an_ignored_column_is_never_read(kind, n):
    dated = X.assign(when=pd.Timestamp("2020-01-01"), cost=np.inf)
    model, plain = kind({"when": "ignore", "cost": "ignore"}).fit(dated, y), kind().fit(X.drop(columns="id"), y)
    for rows in (dated, X, X.drop(columns="id")[X.columns[-2::-1]], dated.to_numpy()):
        assert_allclose(model.log_likelihood(rows[:n]), plain.log_likelihood(X[:n]))
    assert model.sample(3, random_state=0)[0].shape == (3, 11)
    assert fb.bayes_error(model, tolerance=0.05).value == pytest.approx(
        fb.bayes_error(plain, tolerance=0.05).value, rel=0.1
    )
    if kind is not fb.AODE:
        assert_allclose(model.explain(dated[:n]), np.pad(plain.explain(X[:n]), ((0, 0), (0, 3))))


@pytest.mark.parametrize("kind", KINDS)
def test_many_rare_values_still_tell_what_they_can(kind):
    rng = np.random.default_rng(0)
    shops, odds = rng.integers(1500, size=24_000), rng.normal(-2, 1.5, 1500)
    labels = rng.random(24_000) < 1 / (1 + np.exp(-odds[shops]))
    frame = pd.DataFrame(
        {
            "shop": shops.astype(str),
            "a": rng.integers(3, size=24_000).astype(str),
            "b": labels ^ (rng.random(24_000) < 0.3),
        }
    )
    train, test = (frame[:12_000], labels[:12_000]), (frame[12_000:], labels[12_000:])
    model = kind().fit(*train)
    assert fb.evaluate(model, *test).log_loss < fb.evaluate(kind({"shop": "ignore"}).fit(*train), *test).log_loss - 0.04
    streamed = kind()
    for start in (0, 500, 6000):
        rows = slice(start, {0: 500, 500: 6000, 6000: 12_000}[start])
        streamed.partial_fit(frame[rows], labels[rows])
    assert_allclose(streamed.predict_proba(frame), model.predict_proba(frame))


def test_hidden_markov_emissions_take_the_new_families():
    source = fb.GaussianClassifier.from_parameters([0, 4], 1)
    rows, states = fb.HiddenMarkovModel.from_parameters([1, 0], [[0.95, 0.05], [0.05, 0.95]], source).sample(3000, 0)
    frame = pd.DataFrame({"x": rows[:, 0], "id": np.arange(3000).astype(str)})
    for features, family in [({"id": "ignore"}, "gaussian"), ({"id": "ignore", "x": "binned"}, "binned")]:
        fitted = fb.HiddenMarkovModel(2, features, random_state=0).fit(frame)
        assert fitted.emissions_.features_ == {"x": family, "id": "ignore"}
        assert abs(np.mean(fitted.predict(frame) == states) - 0.5) > 0.47
