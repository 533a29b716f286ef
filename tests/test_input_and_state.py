"""Inputs on which features once failed in combination, each with its right answer."""

import copy
import io
import os
import pickle
import threading
import tracemalloc
import zipfile

import dask
import dask.array as da
import dask.dataframe as dd
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import load_iris
from sklearn.feature_extraction import DictVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import estimator_html_repr

import fastbayes as fb
from tests.data import problem, run_python, with_gaps

G, K = fb.GaussianClassifier, fb.GaussianClassifier.from_parameters
X, Y = problem(600, 3, 2)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])
SWAPPED = FRAME[["c", "a", "b"]]
TEST = fb.BayesianNetwork(
    {"t": ["ill"]},
    {"ill": [0.01, 0.99], "t": [[0.9, 0.1], [0.05, 0.95]]},
    states={"ill": ["yes", "no"], "t": ["pos", "neg"]},
)


@pytest.fixture
def shuffled():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=8000)
    rows = dd.from_pandas(pd.DataFrame({"k": np.arange(8000), "a": rng.normal(3 * y)}), 8)
    labels = dd.from_pandas(pd.DataFrame({"k": np.arange(8000), "y": y}).sample(frac=1, random_state=0), 7)
    return rows.merge(labels, on="k")


def test_a_shuffled_dask_frame_keeps_rows_with_their_labels(shuffled):
    assert_allclose(G().fit(shuffled[["a"]], shuffled.y).means_.ravel(), [0, 3], atol=0.06)
    assert_allclose(fb.GaussianMixture().fit(shuffled[["a"]], sample_weight=shuffled.y).means_, 3, atol=0.06)
    rule = fb.MinimumRisk.from_model(K([0, 3], 1))
    assert rule.predict(
        shuffled[["a"]], {0: {1: 1e30 * (shuffled.a < 3)}, 1: {0: 1}}
    ).compute().mean() == pytest.approx((shuffled.a >= 3).mean().compute())


def test_dask_arrays_from_separate_shuffles_are_refused(shuffled):
    with pytest.raises(ValueError, match="each run a shuffle of their own"):
        G().fit(shuffled[["a"]].to_dask_array(), shuffled.y.to_dask_array())
    kept = shuffled.persist()
    assert_allclose(G().fit(kept[["a"]].to_dask_array(), kept.y.to_dask_array()).means_.ravel(), [0, 3], atol=0.06)


def test_rows_go_by_position_unless_the_index_is_in_another_order():
    rule, frame = fb.MinimumRisk.from_model(K([0, 1], 1)), pd.DataFrame({"x": [0.5, 0.5]}, ["a", "b"])
    with pytest.raises(ValueError, match="ambiguous"):
        rule.predict(frame, {0: {1: pd.Series({"b": 100, "a": 0})}, 1: {0: 1}})
    assert rule.predict(frame, {0: {1: pd.Series([0, 100])}, 1: {0: 1}}).tolist() == [1, 0]
    with pytest.raises(ValueError, match="noise_var has the index of X in another order"):
        G().fit(FRAME, Y).predict(FRAME, FRAME[::-1] ** 2)
    with pytest.raises(ValueError, match=r"X\['b'\] has the index of X in another order"):
        G().fit({"a": FRAME.a, "b": FRAME.b[::-1]}, Y)


def test_soft_evidence_goes_by_label():
    expected = TEST.query("ill", likelihoods={"t": [0.9, 0.1]})
    series = pd.Series({"neg": 0.1, "pos": 0.9})
    for given in (series, series.to_dict(), xr.DataArray(series)):
        assert TEST.query("ill", likelihoods={"t": given}) == expected
    for rows in (pd.DataFrame([series] * 2), pl.DataFrame([series.to_dict()] * 2)):
        found = TEST.marginals({"t": [None, None]}, likelihoods={"t": rows})["ill"]
        assert_allclose(found, [list(expected.values())] * 2)


BY_PARENT = pd.DataFrame([[0.95, 0.05], [0.1, 0.9]], ["no", "yes"], ["neg", "pos"]).rename_axis(
    index="ill", columns="t"
)


@pytest.mark.parametrize(
    "table", [BY_PARENT, BY_PARENT.T, BY_PARENT.stack(), BY_PARENT.to_dict("index"), xr.DataArray(BY_PARENT).T]
)
def test_a_networks_tables_go_by_label(table):
    tables = {"ill": pd.Series({"no": 0.99, "yes": 0.01}), "t": table}
    expected = TEST.query("ill", {"t": "pos"})
    for states in (TEST.states, None):
        assert fb.BayesianNetwork({"t": ["ill"]}, tables, states=states).query("ill", {"t": "pos"}) == pytest.approx(
            expected
        )
        markov = fb.MarkovNetwork({"ill": tables["ill"], ("ill", "t"): table}, states=states)
        assert markov.query("ill", {"t": "pos"}) == pytest.approx(expected)


def test_other_small_arguments_go_by_label():
    loss = {"a": {"x": 0, "y": 1}, "b": {"x": 2, "y": 0}}
    assert_allclose(fb.conditional_risk(pd.Series({"b": 0.1, "a": 0.9}), loss), [0.2, 0.9])
    assert_allclose(fb.conditional_risk({"b": 0.1, "a": 0.9}, {k: pd.Series(v) for k, v in loss.items()}), [0.2, 0.9])
    emissions, moves = K([0, 1], 1, classes=["a", "b"]), pd.DataFrame([[0.7, 0.3], [0.1, 0.9]], ["b", "a"], ["b", "a"])
    for transitions in (moves, moves.stack(), xr.DataArray(moves)):
        model = fb.HiddenMarkovModel.from_parameters(pd.Series({"b": 1, "a": 0}), transitions, emissions)
        assert_allclose([*model.initial_, *model.transitions_[0]], [0, 1, 0.9, 0.1])
    means, spreads = FRAME.groupby(Y).mean(), FRAME.groupby(Y).var(ddof=0)
    known = K(means, variances=spreads[::-1][["c", "a", "b"]], priors=np.bincount(Y) / 600)
    assert_allclose(known.predict_proba(SWAPPED), G("diagonal").fit(X, Y).predict_proba(X))
    assert_allclose(K(means, SWAPPED.cov()).covariances_[0], FRAME.cov())
    regressor = fb.KNNRegressor().fit(X, FRAME)
    assert regressor.score(X, SWAPPED) == regressor.score(X, X)


@pytest.mark.parametrize("model", [G(), fb.NaiveBayes(), fb.MixtureClassifier(1)], ids=repr)
def test_noise_and_results_by_column_follow_the_callers_order(model):
    model, order, noise = model.fit(FRAME, Y), [2, 0, 1], X**2
    for variances in (noise, noise[0]):
        assert_allclose(model.predict_proba(SWAPPED, variances[..., order]), model.predict_proba(FRAME, variances))
    by_column = model.explain if isinstance(model, fb.NaiveBayes) else model.impute
    missing = pd.DataFrame(with_gaps(X), columns=FRAME.columns)
    assert_allclose(by_column(missing[SWAPPED.columns].assign(other="x")), by_column(missing)[:, order])


def test_noise_on_the_gaussian_columns_of_naive_bayes():
    frame = FRAME.assign(b=np.where(X[:, 1] > 0, "up", "down"))
    model = fb.NaiveBayes().fit(frame, Y)
    expected = model.with_noise({"a": 2, "c": 3}).predict_proba(frame)
    for noise in ([2, 0, 3], np.tile([2, 0, 3], (600, 1))):
        assert_allclose(model.predict_proba(frame, noise), expected)
        with pytest.raises(ValueError, match="not Gaussian"):
            model.predict(frame, np.add(noise, 1))


def test_columns_are_matched_by_name_everywhere():
    model = G().fit(FRAME, Y)
    assert_array_equal(model.predict_proba(nw.from_native(SWAPPED)), model.predict_proba(X))
    assert_allclose(model.boundary(0, 1)(SWAPPED), model.boundary(0, 1)(X))
    numbered = pd.DataFrame(X)
    truth = G().fit(numbered[[2, 0, 1]], Y)
    assert fb.expected_risk(G().fit(numbered, Y), truth).value == pytest.approx(fb.bayes_error(truth).value, rel=0.01)
    for known in (
        K([[0, 0, 0], [1, 0, 0]], 1),
        fb.DensityClassifier([[stats.norm()] * 3, [stats.norm(1), *[stats.norm()] * 2]]),
    ):
        rule = pickle.loads(pickle.dumps(fb.MinimumRisk(known).fit(FRAME, Y)))
        assert_array_equal(rule.predict(SWAPPED), X[:, 0] > 0.5)


def test_an_xarrays_dimensions_are_matched_by_name():
    model, image = G().fit(FRAME, Y), X.reshape(20, 30, 3)
    scene = xr.DataArray(image, {"band": list("abc")}, ["y", "x", "band"]).isel(band=[2, 0, 1]).transpose("band", ...)
    labels = xr.DataArray(Y.reshape(20, 30), dims=["y", "x"]).T
    assert_array_equal(model.predict(scene), model.predict(image))
    assert_array_equal(model.predict(scene.chunk(y=7)).compute(), model.predict(image))
    assert model.score(scene, labels) == model.score(X, Y)
    assert_allclose(G().fit(xr.DataArray(SWAPPED).chunk(dim_0=100), Y).predict_proba(FRAME), model.predict_proba(X))


def test_priors_of_unsorted_classes():
    with pytest.raises(ValueError, match="order of priors is ambiguous"):
        fb.NetworkClassifier(TEST, "ill", priors=[0.01, 0.99])
    model = K([0, 3], 1, classes=["z", "a"])
    rows, _ = model.with_priors({"z": 0.9, "a": 0.1}).sample(20_000, 0)
    shares = fb.estimate_priors(model, rows)
    for moved in (model.with_priors(shares), pickle.loads(pickle.dumps(model.with_priors(shares)))):
        assert_allclose(model.with_priors(moved.priors_).priors_, [0.1, 0.9], atol=0.01)
    with pytest.raises(ValueError, match="ambiguous"):
        model.with_priors(shares[::-1])


def test_a_list_of_masked_rows():
    rows = np.ma.masked_equal([[1.0, -9999]], -9999)
    assert_allclose(K([[0, 0], [1, 1]], 1).predict_proba([rows[0]]), [[0.3775, 0.6225]], atol=1e-4)


@pytest.mark.parametrize("model", [G(), fb.MinimumRisk(G()), fb.Minimax(G()), fb.MixtureRegressor()], ids=repr)
def test_the_score_of_an_image(model):
    expected = model.fit(X, Y).score(X, Y)
    assert model.score(X[:, None, :], Y) == expected
    assert model.score(X.reshape(20, 30, 3).transpose(1, 0, 2), Y.reshape(20, 30).T) == pytest.approx(expected)


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["up", "down"])], ids=str)
def test_polars_categories_through_arrow(dtype):
    frame = pl.DataFrame({"w": pl.Series([None if v > 2 else "up" if v > 0 else "down" for v in X[:, 0]], dtype=dtype)})
    expected = fb.NaiveBayes().fit(frame, Y).predict_proba(frame)
    assert_array_equal(fb.NaiveBayes().fit(frame.to_arrow(), Y).predict_proba(frame.to_arrow()), expected)


def test_mixed_rows_that_need_the_careful_kernel():
    model = fb.NaiveBayes().fit(FRAME.assign(c=np.where(X[:, 2] > 0, "x", "y")), Y)
    joint = model.priors_ * model.tables_["c"][:, 0]
    assert_allclose(model.predict_proba([[None, None, "x"]])[0], joint / joint.sum())
    assert model.predict_proba([[1e8, 0, "x"]])[0, model.variances_[:, 0].argmax()] == 1


@pytest.mark.parametrize("count", [1, 2, 3])
def test_densities_that_take_points_as_columns(count):
    kernels = [stats.gaussian_kde(X[k == Y, :2].T) for k in (0, 1)]
    model, rows = fb.DensityClassifier(kernels), X[:count, :2]
    assert_allclose(model.log_likelihood(rows), [[kernel.logpdf(row)[0] for kernel in kernels] for row in rows])
    assert_allclose(model.log_likelihood(rows * [1, np.nan])[:, 0], kernels[0].marginal([0]).logpdf(rows[:, 0]))
    assert model.sample(count)[0].shape == (count, 2)


def test_a_wrapped_model_cannot_be_changed_under_its_rule():
    words = np.where(X[:, :1] > 0, "m", "z")
    model = fb.NaiveBayes().fit(words, Y)
    rule = fb.MinimumRisk.from_model(model)
    expected = rule.predict(words)
    for change in (
        lambda: rule.estimator_.fit(np.hstack([words] * 9), Y),
        lambda: rule.estimator_.partial_fit([["a"]], [0]),
        lambda: rule.estimator_.set_params(alpha=9),
    ):
        with pytest.raises(ValueError, match="part of a fitted MinimumRisk"):
            change()
    model.partial_fit([["a"]], [0])
    copy.copy(rule.estimator_).partial_fit([["a"]], [0])
    assert_array_equal(rule.predict(words), expected)


@pytest.mark.parametrize("estimator", [LogisticRegression(), make_pipeline(StandardScaler(), G())], ids=repr)
def test_a_foreign_estimator_that_was_refitted_is_noticed(estimator):
    rule = fb.NeymanPearson(estimator).fit(X, Y)
    rule.estimator_.fit(X, 1 - Y)
    for call in (rule.predict, rule.predict_proba, lambda _: pickle.dumps(rule)):
        with pytest.raises(ValueError, match="refitted or changed after it was wrapped"):
            call(X)


def test_fitted_attributes_are_read_only():
    model = G().fit(X, Y)
    with pytest.raises(ValueError, match="with_priors"):
        model.priors_ = [0.5, 0.5]
    with pytest.raises(ValueError, match="read-only"):
        model.n_features_in_ = 400
    stream = fb.HiddenMarkovModel.from_parameters([1, 0], np.eye(2), model).stream()
    for target, name in ((stream, "model"), (fb.GeneralizedChiSquare([1]), "weights")):
        with pytest.raises(AttributeError):
            setattr(target, name, None)
    ready = fb.DensityClassifier([stats.norm(), stats.norm(1)])
    ready.priors = [0.9, 0.1]
    assert_allclose(ready.predict_proba([0.5]), [[0.9, 0.1]])


def test_a_refit_on_another_thread_is_seen_whole_or_not_at_all():
    model, wide, done = G().fit(X, Y), problem(600, 40, 7), threading.Event()
    expected = model.predict_proba(X)

    def refit():
        while not done.is_set():
            model.fit(*wide).fit(X, Y)

    (thread := threading.Thread(target=refit)).start()
    try:
        for _ in range(3000):
            try:
                assert_array_equal(model.predict_proba(X), expected)
            except ValueError as error:
                assert "is expecting 40 features" in str(error)  # noqa: PT017
    finally:
        done.set()
        thread.join()


def test_display_is_cheap_and_never_raises():
    waiting = fb.MinimumRisk.from_model(K([0, 1], 1), actions=["a", "b", "c"])
    wide = G("diagonal").fit(np.random.default_rng(0).standard_normal((6, 40_000)), [0, 1] * 3)
    tracemalloc.start()
    for model in (fb.RejectOption(G(), 0.9), fb.RejectOption(G(), 0.9).fit(X, Y), waiting, wide):
        assert "predict" in dir(model)
        assert type(model).__name__ in estimator_html_repr(model) + repr(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 << 20


CHAIN = fb.HiddenMarkovModel.from_parameters([0.9, 0.1], [[0.99, 0.01], [0.09, 0.91]], K([0, 1], 1))
STEPS, STATES = CHAIN.sample(20_000, 0)


@pytest.mark.parametrize(
    "estimator",
    [make_pipeline(StandardScaler(), G(priors=[0.5, 0.5])), LogisticRegression(class_weight="balanced")],
    ids=repr,
)
def test_the_priors_in_an_estimators_posteriors(estimator):
    best = np.mean(CHAIN.predict(STEPS) == STATES)
    assert fb.SequenceClassifier(estimator).fit(STEPS, STATES).score(STEPS, STATES) > best - 0.005
    assert_allclose(fb.Minimax(estimator).fit(STEPS, STATES).least_favorable_priors_, 0.5, atol=0.03)


def test_a_rule_inside_a_rule_is_refused():
    inner = fb.MinimumRisk(G(), [[0, 1], [9, 0]])
    for fitted in (inner.fit(X, Y), make_pipeline(StandardScaler(), inner).fit(X, Y)):
        with pytest.raises(ValueError, match="MinimumRisk, whose loss and thresholds would be dropped"):
            fb.RejectOption.from_model(fitted, 0.5)
    with pytest.raises(ValueError, match="would be dropped"):
        fb.expected_risk(fitted, G().fit(X, Y))


def test_a_known_model_in_a_pipeline_is_kept():
    rule = fb.RejectOption(make_pipeline(FunctionTransformer(np.negative), K([0, 9], 1)), rate=0.1).fit(X[:, :1], Y)
    assert_array_equal(rule.estimator_[-1].means_.ravel(), [0, 9])


def test_a_foreign_estimator_takes_every_container_and_its_own():
    rule = fb.MinimumRisk(LogisticRegression()).fit(FRAME.to_dict("list"), Y)
    expected = LogisticRegression().fit(X, Y).predict(X)
    for rows in (SWAPPED.to_dict("records"), nw.from_native(FRAME), xr.DataArray(SWAPPED)):
        assert_array_equal(rule.predict(rows), expected)
    records = FRAME.to_dict("records")
    rule = fb.RejectOption(make_pipeline(DictVectorizer(), LogisticRegression()), rate=0.01).fit(records, Y)
    assert_array_equal(rule.predict_proba(records, verbose=True).argmax(axis=1), expected)


@pytest.mark.parametrize("lengths", [None, [300, 0, 19_000, 700]])
def test_a_rule_never_cuts_a_sequence(lengths):
    rule = fb.MinimumRisk(fb.SequenceClassifier(G()), [[0, 1], [3, 0]]).fit(STEPS, STATES, lengths=lengths)
    expected = rule.estimator_.smooth(STEPS, lengths)
    assert_array_equal(rule.predict_proba(STEPS, lengths=lengths, out=np.empty((20_000, 2))), expected)
    assert_array_equal(rule.predict(STEPS, lengths=lengths, verbose=True), 3 * expected[:, 1] > expected[:, 0])
    piped = fb.MinimumRisk(make_pipeline(StandardScaler(), fb.SequenceClassifier(G()))).fit(STEPS, STATES)
    assert_array_equal(piped.predict_proba(STEPS, verbose=True), piped.predict_proba(STEPS))
    for each in (rule, piped):
        with pytest.raises(ValueError, match="Dask collection"):
            each.predict(da.from_array(STEPS, 5000))


@pytest.mark.parametrize(
    "call",
    [
        lambda model: fb.NeymanPearson(model, 0.05).fit(STEPS, STATES),
        lambda model: fb.NeymanPearson(FrozenEstimator(model), 0.05).fit(STEPS, STATES),
        lambda model: fb.Minimax(make_pipeline(StandardScaler(), model)).fit(STEPS, STATES),
        lambda model: fb.RejectOption(model, rate=0.1).fit(STEPS, STATES),
        lambda model: fb.SequenceClassifier(model).fit(STEPS, STATES),
        lambda model: fb.expected_risk(fb.MinimumRisk.from_model(model), K([0, 1], 1)),
        lambda model: fb.estimate_priors(model, STEPS, training_priors=[0.9, 0.1]),
    ],
)
def test_what_takes_rows_to_be_independent_refuses_a_sequence(call):
    with pytest.raises(ValueError, match="depend on each other"):
        call(fb.SequenceClassifier(G()).fit(STEPS, STATES))


def test_a_hidden_markov_model_in_a_pipeline():
    rows, labels = load_iris(return_X_y=True)
    model = fb.HiddenMarkovModel(2, random_state=0)
    piped = make_pipeline(FunctionTransformer(), model).fit(rows, hiddenmarkovmodel__lengths=[50] * 3)
    assert piped[-1].history_ == copy.copy(model).fit(rows, lengths=[50] * 3).history_
    assert copy.copy(model).fit(rows, labels).history_ == copy.copy(model).fit(rows).history_
    for method in (model.fit, model.score):
        with pytest.raises(ValueError, match="Pass lengths by name"):
            method(rows, [50] * 3)


def test_metadata_routing_through_a_rule():
    cost, weights, halves = X[:, 0] ** 2, np.arange(600) % 3, [(np.arange(300), np.arange(300, 600))]
    plain, weighted = G().fit(X, Y).means_, G().fit(X, Y, weights).means_
    with sklearn.config_context(enable_metadata_routing=True):
        rule = fb.MinimumRisk(G()).set_score_request(loss=True)
        search = GridSearchCV(rule, {"estimator__ddof": [0]}, cv=halves).fit(X, Y, loss={0: {1: 1}, 1: {0: cost}})
        for asked, expected in ((False, plain), (True, weighted), (None, weighted)):
            rule = fb.MinimumRisk(G().set_fit_request(sample_weight=asked))
            assert_array_equal(rule.fit(X, Y, weights).estimator_.means_, expected)
        rule = fb.MinimumRisk(G().set_fit_request(sample_weight="w"))
        assert_array_equal(make_pipeline(rule).fit(X, Y, w=weights)[-1].estimator_.means_, weighted)
    assert search.best_score_ == fb.MinimumRisk(G()).fit(X[:300], Y[:300]).score(
        X[300:], Y[300:], loss={0: {1: 1}, 1: {0: cost[300:]}}
    )
    assert_allclose(
        fb.MinimumRisk(make_pipeline(FunctionTransformer(), G())).fit(X, Y, weights).estimator_[-1].means_, weighted
    )


def test_a_lazy_result_of_a_randomised_rule_is_one_result():
    rule = fb.Minimax.from_model(fb.NaiveBayes.from_parameters("bernoulli", [[0.5], [0.5]]), randomize=True)
    lazy = rule.predict(da.zeros((2000, 1), chunks=1000))
    with dask.config.set(scheduler="threads"):
        actions = lazy.compute()
    assert_array_equal(lazy.compute(), actions)
    assert np.mean(actions[:1000] != actions[1000:]) == pytest.approx(0.5, abs=0.06)


def test_an_unseen_category_is_unlikely_to_a_chain():
    rng, letters = np.random.default_rng(0), list("cdccdcddcd")
    other, own = (
        fb.HiddenMarkovModel(2, "categorical", random_state=0, tol=1e-3).fit(rng.choice(list(p), 200))
        for p in ("ab", "cd")
    )
    assert other.score(letters) == pytest.approx(-10 * np.log(202))
    assert own.score(letters) > -12


@pytest.mark.parametrize("kind", [fb.NaiveBayes, fb.SPODE, fb.TAN, fb.AODE])
def test_an_unseen_category_leaves_posteriors_alone_and_is_an_outlier(kind):
    words = pd.DataFrame(np.array(list("abcdefghij"))[np.digitize(X, [-1, -0.3, 0.3, 1])], columns=FRAME.columns)
    model, one = kind().fit(words, Y), words.assign(b="new")
    assert_allclose(model.predict_proba(one), model.predict_proba(words.assign(b=None)))
    assert_allclose(model.log_likelihood(one), model.log_likelihood(words.assign(b=None)) - np.log(602))
    rule = fb.RejectOption(kind(), outlier_rate=0.01).fit(words, Y)
    assert rule.rejected(words.map(str.upper)).all()
    assert rule.rejected(words.assign(b=None)).mean() < 0.03
    strict = pickle.loads(pickle.dumps(kind(unknown="error").fit(words, Y)))
    assert_array_equal(strict.predict_proba(words.assign(b=None)), model.predict_proba(words.assign(b=None)))
    for rows in (3, 600):
        with pytest.raises(ValueError, match="Row 2: 'A' is not one of the categories of column 'b'"):
            strict.predict(words.assign(b=words.b.mask(words.index == 2, "A"))[:rows])
    with pytest.raises(ValueError, match="Row 1: 7 is not one of the categories"):
        kind("categorical", unknown="error").fit(Y[:, None], Y).predict([[0], [7]] * 50)


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "multinomial"])
def test_a_count_that_no_row_had_is_unlikely_too(family):
    model = fb.NaiveBayes(family, alpha=0).fit(np.column_stack([X > 0, np.zeros(600)]), Y)
    assert_allclose(model.log_likelihood([[1, 0, 1, 1]]), model.log_likelihood([[1, 0, 1, 0]]) - np.log(602))


def test_bins_that_the_first_rows_set():
    model = fb.TAN(root=0).partial_fit(X[:300], Y[:300]).partial_fit(X[300:], Y[300:])
    codes = np.column_stack([np.digitize(X[:, j], edges) for j, edges in model.bin_edges_.items()])
    assert_allclose(model.predict_proba(X), fb.TAN("categorical", root=0).fit(codes, Y).predict_proba(codes))
    with pytest.raises(ValueError, match="had only one value"):
        fb.TAN().partial_fit(X[:1], Y[:1]).partial_fit(X[1:], Y[1:])


def test_roc_asks_which_class_is_the_noise():
    model = K([0, 3], variances=[1, 4], classes=["noise", "echo"])
    with pytest.raises(ValueError, match="null_class is needed"):
        fb.roc(model)
    assert_allclose(fb.roc(model, null_class="noise").hit, fb.roc(K([0, 3], variances=[1, 4])).hit, atol=1e-9)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[1:, 3:-3],
        lambda a: np.ascontiguousarray(a.swapaxes(1, 2)).swapaxes(1, 2),
        lambda a: np.moveaxis(np.moveaxis(a, -1, 0).copy(), 0, -1),
    ],
)
def test_a_view_of_an_image_is_read_in_pieces(view):
    model, image = G("diagonal").fit(*problem(600, 64, 2)), view(np.random.default_rng(0).random((400, 400, 64)))
    expected, out = model.predict(image.copy()), np.empty(image.shape[1::-1], int).T
    tracemalloc.start()
    found, _ = model.predict(image), model.predict(image, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < image.nbytes / 2
    assert_array_equal([found, out], [expected] * 2)


def test_the_same_extras_on_other_per_row_calls():
    evidence, model = pd.DataFrame({"t": ["pos", "neg"] * 300}), K([0, 1], variances=[1, 2])
    assert_array_equal(TEST.log_evidence(evidence, out=np.empty(600)), TEST.log_evidence(evidence))
    assert_array_equal(
        model.predict(X[:, 0], X[:, 1] ** 2, out=np.empty(600, int)), model.predict(X[:, :1], X[:, 1:2] ** 2)
    )
    posteriors, loss = model.predict_proba(X[:, 0]), [[0, 1], [3, 0]]
    assert_array_equal(fb.decide(posteriors.reshape(20, 30, 2), loss).ravel(), fb.decide(posteriors, loss))
    assert_array_equal(fb.decide(da.from_array(posteriors, 100), loss).compute(), fb.decide(posteriors, loss))


@pytest.mark.parametrize("priors", [[0.5, 0.3, 0.2], {0: 0.5, 1: 0.3, 2: 0.2}])
@pytest.mark.parametrize("rule", [fb.Minimax, lambda model: fb.RejectOption(model, rate=0.1)])
def test_a_class_of_one_row_with_priors_in_folds(rule, priors):
    fitted = rule(G(priors=priors)).fit(X, np.where(np.arange(600) == 0, 2, Y))
    assert_allclose(fitted.estimator_.priors_, [0.5, 0.3, 0.2])


@pytest.mark.skipif(os.name != "posix", reason="it uses signals")
def test_ctrl_c_with_many_missing_cells():
    run_python("""
        import os, signal, threading, time
        import numpy as np
        import fastbayes as fb

        signal.signal(signal.SIGINT, signal.default_int_handler)
        rng = np.random.default_rng(0)
        model = fb.GaussianClassifier.from_parameters(np.eye(800)[:2], [np.eye(800) + 0.1, np.eye(800) + 0.2])
        X = np.where(rng.random((20_000, 800)) < 0.4, np.nan, 1.0)
        for call, rows in ((model.predict, X), (model.predict, X * 1e9), (model.impute, X)):
            call(rows[:1])
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            start = time.monotonic()
            try:
                call(rows)
            except KeyboardInterrupt:
                assert time.monotonic() - start < 1.5
            else:
                raise AssertionError("the call was not interrupted")
    """)


def test_numba_without_its_compiler_is_named():
    script = """
        import fastbayes as fb
        try:
            fb.decide([0.2, 0.8], [[0, 1], [1, 0]])
        except RuntimeError as error:
            print(error)
    """
    assert "NUMBA_DISABLE_JIT is set" in run_python(script, NUMBA_DISABLE_JIT="1")


def test_a_file_object_and_the_version_in_it():
    fb.save(K([0, 2], 1), file := io.BytesIO())
    assert f'"version": "{fb.__version__}"' in zipfile.ZipFile(file).read("fastbayes.json").decode()
    read, write = os.pipe()
    with open(write, "wb") as pipe:  # noqa: PTH123
        fb.save(K([0, 2], 1), pipe)
    with open(read, "rb") as pipe:  # noqa: PTH123
        assert fb.load(pipe).predict([0.5, 1.5]).tolist() == [0, 1]
    with pytest.raises(ValueError, match="open for text"):
        fb.load(io.StringIO())
