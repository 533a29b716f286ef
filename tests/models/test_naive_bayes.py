import io
import itertools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import naive_bayes
from sklearn.base import clone

import fastbayes as fb
from tests.data import public_path, public_table, with_gaps

PEERS = {
    "categorical": naive_bayes.CategoricalNB,
    "bernoulli": naive_bayes.BernoulliNB,
    "multinomial": naive_bayes.MultinomialNB,
}
TABULAR = [fb.NaiveBayes(), fb.SPODE(), fb.TAN(), fb.AODE()]


def counts(family, rows=300, columns=7, classes=3, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=rows)
    X = rng.poisson(rng.uniform(0.2, 1.5, (classes, columns))[y])
    return X.clip(0, {"bernoulli": 1, "categorical": 3}.get(family)), y


def mixed(rows=200, seed=0):
    (X, y), rng = counts("categorical", rows, 4, seed=seed), np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "色": np.array(["赤", "b", "é", "d e"])[X[:, 0]],
            "size": rng.normal(y),
            "flag": (X[:, 1] + X[:, 0] > 1).astype(object),
            "kind": pd.Categorical.from_codes(X[:, 2], ["z", "y", "x", "w", "unused"]),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.1), y


@pytest.mark.kernels
@pytest.mark.parametrize("family", PEERS)
@pytest.mark.parametrize("storage", [np.array, np.asfortranarray, sparse.csr_array, sparse.coo_matrix])
@pytest.mark.parametrize("classes", [2, 11])
def test_posteriors_match_scikit_learn(family, storage, classes):
    X, y = counts(family, 403, 19, classes)
    weights = np.random.default_rng(1).uniform(0, 2, len(y))
    expected = PEERS[family](alpha=0.7).fit(X, y, weights).predict_log_proba(X)
    assert_allclose(fb.NaiveBayes(family, 0.7).fit(storage(X), y, weights).predict_log_proba(storage(X)), expected)


@pytest.mark.kernels
@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
@pytest.mark.parametrize("family", ["poisson", "bernoulli", "multinomial", "gaussian"])
def test_densities_with_gaps_match_scipy(family, storage):
    X, y = counts(family, 200, 4)
    X = with_gaps(X, 0.15)
    model = fb.NaiveBayes(family, 0).fit(storage(X), y)
    if family != "multinomial":
        assert_allclose(model.means_, [np.nanmean(X[y == k], axis=0) for k in range(3)])
    for row, got in zip(X[:40], model.log_likelihood(storage(X[:40])), strict=True):
        x, means, variances = (each[..., ~np.isnan(row)] for each in (row, model.means_, model.variances_))
        expected = {
            "poisson": lambda x=x, p=means: stats.poisson.logpmf(x, p).sum(axis=1),
            "bernoulli": lambda x=x, p=means: stats.bernoulli.logpmf(x, p).sum(axis=1),
            "multinomial": lambda x=x, p=means: [stats.multinomial.logpmf(x, x.sum(), q / q.sum()) for q in p],
            "gaussian": lambda x=x, p=means, v=variances: stats.norm.logpdf(x, p, v**0.5).sum(axis=1),
        }
        assert_allclose(got, expected[family](), atol=1e-10)


@pytest.mark.parametrize(("ddof", "expected"), [(1, 0.9986923209), (0, 0.9990210154)])
def test_watermelon(ddof, expected):
    X, y = public_table("watermelon3")
    model = fb.NaiveBayes(alpha=0, ddof=ddof).fit(X := X.drop(columns="编号", errors="ignore"), y)
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(expected, abs=1e-10)
    if ddof:
        assert_allclose(np.exp(model.log_likelihood(X[:1])[0]) * model.priors_, [6.85842403e-5, 0.05237871893], 1e-8)


def test_independent_binary_features():
    boundary = fb.NaiveBayes.from_parameters("bernoulli", [[0.8] * 3, [0.5] * 3]).boundary(0, 1)
    assert_allclose([*boundary.linear, boundary.constant], [*[np.log(4)] * 3, 3 * np.log(0.4)])


@pytest.mark.parametrize("family", [*PEERS, "poisson"])
@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
def test_no_smoothing_gives_exact_zeros(family, storage):
    model = fb.NaiveBayes(family, 0).fit(storage(np.eye(2)), [0, 1])
    assert_array_equal(model.predict_proba(storage(np.eye(2))), np.eye(2))
    with pytest.raises(ValueError, match="row 1 is impossible"):
        model.predict(storage([[1, 0], [1, 1]]))


@pytest.mark.kernels
@pytest.mark.parametrize(
    "values", [[0.2, 0.8, 0.5], [-7, 10**12, 3], [2**62, 2**62 + 1, 2**62 + 2], ["", "a", "b"], [True, "x", 2.5]]
)
@pytest.mark.parametrize("copies", [1, 3000])
def test_any_values_are_categories_and_an_unseen_one_is_missing(values, copies):
    column = np.array(values, object if values[0] is True else None)[:, None]
    model = fb.NaiveBayes("categorical").fit(column[[0, 0, 1]], [0, 0, 1])
    expected = np.tile([[9 / 11, 2 / 11], [3 / 7, 4 / 7], [2 / 3, 1 / 3]], (copies, 1))
    assert_allclose(model.predict_proba(np.tile(column, (copies, 1))), expected)


def test_a_rare_category_is_found_in_a_long_array():
    X, y = counts("categorical", 20_000, 3)
    X[12_345, 1] = 77
    assert fb.NaiveBayes("categorical").fit(X, y).categories_[1].tolist() == [0, 1, 2, 3, 77]


@pytest.mark.parametrize("model", TABULAR, ids=repr)
def test_frames_of_every_library_agree(model):
    frame, y = mixed()
    text, expected = frame.to_csv(index=False).encode(), model.fit(frame, y).predict_proba(frame)
    assert model.categories_["kind"].tolist() == list("wxyz")
    options = pyarrow.csv.ConvertOptions(strings_can_be_null=True)
    for other in (
        pd.read_csv(io.BytesIO(text)),
        pd.read_csv(io.BytesIO(text), dtype_backend="numpy_nullable"),
        pd.read_csv(io.BytesIO(text), dtype_backend="pyarrow"),
        pl.read_csv(text).with_columns(pl.col("kind").cast(pl.Categorical)),
        pyarrow.csv.read_csv(io.BytesIO(text), convert_options=options),
        frame.to_numpy(),
        frame.to_numpy().tolist(),
    ):
        assert_allclose(model.predict_proba(other), expected, atol=1e-12)
        assert_allclose(model.predict_proba(other[:9]), expected[:9], atol=1e-12)
        assert_allclose(clone(model).fit(other, y).predict_proba(other), expected, atol=1e-12)


@pytest.mark.parametrize("model", TABULAR, ids=repr)
def test_chunks_merges_weights_and_order(model):
    frame, y = mixed()
    frame = frame if isinstance(model, fb.NaiveBayes) else frame.drop(columns="size")
    order, weights = np.argsort(frame["色"].to_numpy(str), kind="stable")[::-1], np.arange(200) % 3
    expected = clone(model).fit(frame.iloc[np.arange(200).repeat(weights)], y.repeat(weights)).predict_proba(frame)
    streamed, merged = clone(model), None
    for rows in np.array_split(order, 9):
        chunk = pd.read_csv(io.StringIO(frame.iloc[rows].to_csv(index=False)))  # with its own types and codes
        streamed.partial_fit(chunk, y[rows], sample_weight=weights[rows])
        part = clone(model).fit(chunk.sample(frac=1, axis=1, random_state=rows[0]), y[rows], weights[rows])
        merged = part if merged is None else part.merge(merged)
    assert_allclose(streamed.predict_proba(frame), expected)
    assert_allclose(merged.predict_proba(frame), expected)


def spode_density(X, y, parents, row, k):
    """By summing the smoothed product over every completion of the row."""
    own, total = X[y == k], 0.0
    for full in itertools.product(*([x] if x == x else np.unique(X[:, j][X[:, j] >= 0]) for j, x in enumerate(row))):
        term = 1.0
        for j, parent in enumerate(parents):
            cells = own[:, j] if parent is None else own[own[:, parent] == full[parent], j]
            term *= ((cells == full[j]).sum() + 1) / ((cells >= 0).sum() + np.unique(X[:, j][X[:, j] >= 0]).size)
        total += term
    return total


@pytest.mark.kernels
@pytest.mark.parametrize("kind", [fb.SPODE, fb.TAN, fb.AODE])
def test_semi_naive_densities_match_enumeration(kind):
    X, y = counts("categorical", 150, 5)
    X = with_gaps((X + np.roll(X, 1, axis=1)) % 3, 0.05)
    model = (fb.AODE("categorical", min_support=50) if kind is fb.AODE else kind("categorical")).fit(X, y)
    queries = with_gaps(X[:14], 0.4, seed=3)
    for row, got in zip(queries, np.exp(model.log_likelihood(queries)), strict=True):
        if kind is fb.AODE:
            tops = [top for top in range(5) if (X[:, top] == row[top]).sum() >= 50] or [None]
            trees = [[None if j == top else top for j in range(5)] for top in tops]
        else:
            trees = [[{child: parent for parent, child in model.edges_}.get(j) for j in range(5)]]
        assert_allclose(got, [np.mean([spode_density(X, y, tree, row, k) for tree in trees]) for k in range(3)])


def test_tan_finds_a_chain():
    rng = np.random.default_rng(0)
    X = np.cumsum(rng.random((3000, 6)) < 0.15, axis=1) % 2 == 1
    edges = fb.TAN().fit(X, rng.integers(2, size=3000)).edges_
    assert sorted(map(sorted, edges)) == [[j, j + 1] for j in range(5)]


def test_bins_hold_equal_weight():
    x = np.arange(100.0)[:, None]
    assert_allclose(fb.TAN(n_bins=4).fit(x, x[:, 0] > 30).bin_edges_[0], [24.5, 49.5, 74.5])
    assert_allclose(fb.TAN().fit(x == 3, x[:, 0] > 30).categories_[0], [False, True])
    assert_allclose(fb.TAN().fit(1.0 * (x == 3), x[:, 0] > 30).bin_edges_[0], [0.5])


@pytest.mark.parametrize(
    "model",
    [*TABULAR, fb.AODE(min_support=40), *map(fb.NaiveBayes, ["poisson", "multinomial", "bernoulli"])],
    ids=repr,
)
def test_analysis_and_rules_agree_with_simulation(model):
    X, y = mixed() if model.features == "auto" else counts(model.features, columns=3)
    model.fit(X, y)
    rows, labels = model.sample(60_000, random_state=0)
    rule = fb.MinimumRisk.from_model(model, [[0, 1, 2], [3, 0, 1], [1, 1, 0]])
    assert fb.expected_risk(rule).value == pytest.approx(-rule.score(rows, labels), abs=0.012)
    assert fb.bayes_error(model).value == pytest.approx(1 - model.score(rows, labels), abs=0.008)
    assert fb.bayes_error(model).value <= fb.chernoff_bound(model).value <= fb.bhattacharyya_bound(model).value
    assert (
        0 < fb.RejectOption.from_model(model, outlier_rate=0.2).rejected(rows).mean() < 0.21
    )  # ties stay below the cap
    assert fb.Minimax(model).fit(X, y).predict(X).shape == y.shape


def test_bounds_have_closed_forms():
    rates = [[1.0, 4.0], [2.0, 2.5]]
    bound = fb.chernoff_bound(fb.NaiveBayes.from_parameters("poisson", rates))
    summed = fb.chernoff_bound(fb.DensityClassifier([list(map(stats.poisson, row)) for row in rates]))
    assert (bound.method, bound.value) == ("closed form", pytest.approx(summed.value, rel=1e-9))
    frame, y = mixed()
    model = fb.NaiveBayes().fit(frame, y > 0)
    logs = model.log_likelihood(model.with_priors([1, 0]).sample(200_000, random_state=0)[0])
    expected = np.sqrt(model.priors_.prod()) * np.exp(np.diff(logs) / 2).mean()
    assert fb.bhattacharyya_bound(model).value == pytest.approx(expected, rel=0.02)


def test_a_truth_with_other_categories_is_matched_by_value():
    truth = fb.NaiveBayes(alpha=0).fit([["a"], ["b"], ["c"], ["c"]], [0, 0, 1, 1])
    model = fb.NaiveBayes().fit([["b"], ["c"], ["c"]], [0, 1, 1])
    assert_allclose(fb.expected_confusion(model, truth), [[0.5, 0.5], [0, 1]])


@pytest.mark.parametrize("family", ["auto", "poisson", "multinomial", "bernoulli"])
def test_shares_add_up_to_the_log_odds(family):
    X, y = mixed() if family == "auto" else counts(family)
    model = fb.NaiveBayes(family).fit(X, y)
    for rows in [X] if family == "auto" else [with_gaps(X), sparse.csr_array(X)]:
        logs = model.log_likelihood(rows)
        assert_allclose(model.explain(rows, 2, 0).sum(axis=1), logs[:, 2] - logs[:, 0], atol=1e-10)
    if family != "auto":
        assert_allclose(model.boundary(2, 0)(X), model.predict_log_proba(X) @ [-1, 0, 1], atol=1e-10)


def test_noise_passes_the_tables_through_a_confusion():
    model = fb.NaiveBayes().fit(*mixed())
    noisy = model.with_noise({"flag": [[0.9, 0.1], [0.3, 0.7]], "kind": {"w": {"w": 0.5, "z": 0.5}}, "size": 2})
    assert_allclose(noisy.tables_["flag"], model.tables_["flag"] @ [[0.9, 0.1], [0.3, 0.7]])
    assert_allclose(noisy.tables_["kind"][:, 0], model.tables_["kind"][:, 0] / 2)
    assert_allclose(noisy.variances_[:, 1], model.variances_[:, 1] + 2)
    coins = fb.NaiveBayes.from_parameters("bernoulli", [0.9, 0.2]).with_noise({0: np.full((2, 2), 0.5)})
    assert fb.bayes_error(coins).value == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("model", "X", "message"),
    [
        (fb.NaiveBayes("multinomial"), pd.DataFrame({"a": [1, 2], "b": [0, -1]}), "row 1, column 'b' is -1"),
        (fb.NaiveBayes("multinomial"), sparse.csr_array([[1, 0], [0, -1]]), "row 1, column 1 is -1"),
        (fb.NaiveBayes({1: "poisson"}), [[1, 2], [1, 2.5]], "row 1, column 1 is 2.5"),
        (fb.NaiveBayes("bernoulli"), [[0], [2]], "0 or 1"),
        (fb.NaiveBayes("gaussian"), pd.DataFrame({"a": ["x", "y"]}), "column 'a' holds 'x'"),
        (fb.NaiveBayes("categorical"), [[0], [np.inf]], "row 1, column 0 is infinite"),
        (fb.TAN(), [[0], [np.inf]], "row 1, column 0 is infinite"),
        (fb.NaiveBayes(), sparse.eye_array(2), "Name one"),
        (fb.NaiveBayes({"c": "poisson"}), pd.DataFrame({"a": [1, 2]}), "'c' is not one of the columns"),
        (fb.NaiveBayes(), pd.DataFrame({"t": pd.to_datetime([0, 1])}), "column 't' holds datetime"),
    ],
)
def test_bad_columns_are_named(model, X, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, [0, 1])


def test_other_refusals():
    frame = pd.DataFrame({"id": np.arange(90_000), "zip": np.arange(90_000) % 500})
    with pytest.raises(ValueError, match="column 'id' has the most categories"):
        fb.AODE("categorical").fit(frame, frame["id"] % 2000)
    with pytest.raises(ValueError, match="column 'id' is binned"):
        fb.TAN().fit(frame, frame["id"] % 2).merge(fb.TAN().fit(frame[:99], frame["id"][:99] % 2))
    with pytest.raises(ValueError, match="same type"):
        fb.NaiveBayes().fit([["1"], ["2"]], [0, 1]).predict([[1]])
    damaged = sparse.csr_array(np.eye(2))
    damaged.indices[1] = 10**6
    with pytest.raises(ValueError, match="damaged"):
        fb.NaiveBayes("multinomial").fit(damaged, [0, 1])


@pytest.mark.parametrize(("name", "accuracy"), [("german_credit", 0.75), ("house_votes_84", 0.9), ("mushroom", 0.95)])
@pytest.mark.parametrize("model", TABULAR, ids=repr)
def test_public_frames_as_they_are_read(model, name, accuracy):
    X, y = public_table(name)
    frame = pl.read_csv(public_path(f"tabular/{name}.csv"))
    assert model.fit(X, y).score(X, y) > accuracy
    assert_allclose(clone(model).fit(frame[:, :-1], frame[:, -1]).predict_proba(frame), model.predict_proba(X))


def test_bins_from_pandas_are_categories():
    frame, y = mixed()
    frame["size"] = pd.cut(frame["size"], 3)
    model = fb.NaiveBayes().fit(frame, y)
    assert model.categories_["size"].size == 3
    assert_allclose(model.predict_proba(frame[:5]), model.predict_proba(frame)[:5])


def test_separability_of_tables():
    first, second = np.array([[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])
    tables = fb.separability(fb.NaiveBayes.from_parameters("categorical", np.array([first, second])))
    assert tables.bhattacharyya[0, 1] == pytest.approx(-np.log(np.sqrt(first * second).sum()))
    assert tables.divergence[0, 1] == pytest.approx((first - second) @ np.log(first / second))
