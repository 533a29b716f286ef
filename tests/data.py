"""Inputs for tests: seeded problems, and the public data where it is present."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastbayes as fb

ROOT = Path(__file__).parent.parent
PUBLIC = ROOT.parent / "shared" / "data"
STRUCTURES = ["full", "shared", "diagonal", "isotropic"]


def public_path(name):
    if not PUBLIC.is_dir():
        pytest.skip("the public data is absent")
    return PUBLIC / name


def public_table(name):
    frame = pd.read_csv(next(public_path("tabular").glob(f"{name}.csv*")))
    return frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()


def public_split(name):
    if name == "indian_pines":
        scene = np.load(public_path("images/indian_pines.npz"))
        return [scene[part][scene[f"scattered_{rows}"]] for rows in ("train", "test") for part in ("image", "truth")]
    if name in ("bank_marketing", "churn", "german_credit"):
        X, y = public_table(name)
        test = np.arange(len(y)) % 5 < 2
        return X[~test], y[~test], X[test], y[test]
    if name == "letter":
        X, y = public_table(name)
        return X[:16000], y[:16000], X[16000:], y[16000:]
    return *public_table(f"{name}_train"), *public_table(f"{name}_test")


def public_costs(name):
    """The split with its costs in columns, the loss, and the families that keep those columns out of a model."""
    X, y, X_test, y_test = public_split(name)
    if name == "german_credit":
        return X, y, X_test, y_test, {"good": {"bad": 1}, "bad": {"good": 5}}, "auto"
    if name == "churn":
        loss = {0: {1: fb.column("cost_false_alarm")}, 1: {0: fb.column("cost_miss")}}
        return X, y, X_test, y_test, loss, dict.fromkeys(["cost_false_alarm", "cost_miss"], "ignore")
    X, X_test = (rows.assign(miss=np.maximum(1, 0.0061575 * rows["balance"])) for rows in (X, X_test))
    return X, y, X_test, y_test, {"no": {"yes": 1}, "yes": {"no": fb.column("miss")}}, {"miss": "ignore"}


def blobs(seed=0):
    """Two unit-variance classes of 100 rows, at (0, 0) and (4, 4)."""
    y = np.repeat([0, 1], 100)
    return np.random.default_rng(seed).standard_normal((200, 2)) + 4 * y[:, None], y


def problem(rows=300, columns=5, classes=3, seed=0):
    """Overlapping classes of unequal size, each with its own correlated covariance."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.concatenate([np.arange(rows - rows // 5) % classes, np.zeros(rows // 5, int)]))
    mixing = np.eye(columns) + 0.5 * rng.standard_normal((classes, columns, columns)) / np.sqrt(columns)
    means = 2 * rng.standard_normal((classes, columns)) / np.sqrt(columns)
    noise = rng.standard_normal((rows, columns))
    X = means[y]
    for k in range(classes):
        X[y == k] += noise[y == k] @ mixing[k]
    return X, y


def with_gaps(X, share=0.2, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def run_python(code, *, cwd=ROOT, **environment):
    """The output of a script in a new interpreter, which must succeed and write nothing to stderr."""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", textwrap.dedent(code)]
    result = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout.strip()


def fukunaga(name):
    """Fukunaga's 8-dimensional pairs, in which the first class is N(0, I)."""
    mean, variances = {
        "I": ([2.56] + [0] * 7, [1] * 8),
        "4I": ([0] * 8, [4] * 8),
        "Lambda": ([3.86, 3.10, 0.84, 0.84, 1.64, 1.08, 0.26, 0.01], [8.41, 12.06, 0.12, 0.22, 1.49, 1.77, 0.35, 2.73]),
    }[name]
    return fb.GaussianClassifier.from_parameters([[0] * 8, mean], variances=[[1] * 8, variances])


def random_gaussians(classes, columns, seed=0):
    """A known model whose classes overlap, with unequal priors."""
    rng = np.random.default_rng(seed)
    roots = np.eye(columns) + 0.4 * rng.standard_normal((classes, columns, columns)) / np.sqrt(columns)
    means = (rng.standard_normal((classes, columns)) + 1.5 * np.arange(classes)[:, None]) / np.sqrt(columns)
    return fb.GaussianClassifier.from_parameters(
        means, roots @ roots.transpose(0, 2, 1), priors=rng.dirichlet([5] * classes)
    )


class Exponential(fb.GenerativeClassifier):
    """A model as a user would write it."""

    def fit_densities(self, X, weights):
        self.rates_ = (weights.T @ ~np.isnan(X)) / (weights.T @ np.nan_to_num(X))

    def log_densities(self, X):
        cells = np.where(X[:, None] < 0, -np.inf, np.log(self.rates_) - X[:, None] * self.rates_)
        return np.nansum(cells, axis=2)

    def sample_class(self, k, n, rng):
        return rng.exponential(1 / self.rates_[k], (n, self.n_features_in_))
