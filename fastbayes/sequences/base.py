"""What every sequence model does, given a chain and a way to score rows."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastbayes._core.blocks import Purpose, Scorers
from fastbayes._core.fitted import Fitted, held
from fastbayes._core.losses import check_loss, loss_decider
from fastbayes._core.posteriors import GivenPosteriors
from fastbayes._core.rowwise import aligned_arguments, rowwise
from fastbayes._core.state import FORMAT_VERSION, check_format
from fastbayes._core.typing import ByLabel, Labels, RowsLike
from fastbayes._input.containers import RowLayout, index_of
from fastbayes._input.labels import sequence_starts
from fastbayes._input.table import ArrayTable, Table
from fastbayes._runtime.arrays import FLOAT64, INT64, Array
from fastbayes.models.adapter import ClassifierAdapter
from fastbayes.models.wrapping import Adapted
from fastbayes.sequences.forward_backward import Chain

_POSTERIOR, _NO_STARTS = (FLOAT64, Purpose.POSTERIOR), np.empty(0, INT64)


class SequenceModel(Adapted):
    """In all methods the rows of X are steps in order. `lengths` cuts them into separate sequences."""

    _chain: Chain
    _adapter: ClassifierAdapter
    _likelihoods: Scorers

    @rowwise
    def filter(self, X: RowsLike, lengths: ArrayLike | None = None, *, noise_var: ByLabel | None = None) -> Array:
        """P(state | the rows up to and including this one).

        Returns
        -------
        array of shape (steps, states)
        """
        table, scorers, starts = self._steps(X, lengths, noise_var)
        out = np.empty((table.n_rows, self._chain.states), table.dtype)
        self._chain.filter(table, scorers[_POSTERIOR], starts, out)
        return out

    @rowwise
    def smooth(self, X: RowsLike, lengths: ArrayLike | None = None, *, noise_var: ByLabel | None = None) -> Array:
        """P(state | the whole sequence).

        Returns
        -------
        array of shape (steps, states)
        """
        table, scorers, starts = self._steps(X, lengths, noise_var)
        out = np.empty((table.n_rows, self._chain.states))
        self._chain.smooth(table, scorers[_POSTERIOR], starts, out)
        return out.astype(table.dtype, copy=False)

    @rowwise
    def viterbi(self, X: RowsLike, lengths: ArrayLike | None = None, *, noise_var: ByLabel | None = None) -> Array:
        """The likeliest whole path, as labels from `classes_`. Best if only the whole counts.

        Returns
        -------
        array of shape (steps,)
        """
        table, scorers, starts = self._steps(X, lengths, noise_var)
        path, classes = self._chain.viterbi(table, scorers[_POSTERIOR], starts), self._adapter.classes
        return path if classes.dtype == INT64 and np.array_equal(classes, np.arange(classes.size)) else classes[path]

    @rowwise
    def predict_proba(
        self, X: RowsLike, lengths: ArrayLike | None = None, *, noise_var: ByLabel | None = None
    ) -> Array:
        """The same as `smooth`.

        Returns
        -------
        array of shape (steps, states)
        """
        return self.smooth(X, lengths, noise_var=noise_var)

    @rowwise
    def predict(
        self,
        X: RowsLike,
        lengths: ArrayLike | None = None,
        *,
        loss: ByLabel | None = None,
        actions: Labels | None = None,
        causal: bool = False,
        noise_var: ByLabel | None = None,
    ) -> Array:
        """The action of least expected loss at each step, by default its likeliest state.

        Parameters
        ----------
        loss, actions
            As for `MinimumRisk`: `loss[true state, action]`, which may differ by step.
        causal : bool
            Decide from the past alone, and not from the whole sequence.

        Returns
        -------
        array of shape (steps,)
        """
        return self._decide((self.filter if causal else self.smooth)(X, lengths, noise_var=noise_var), loss, actions)

    def stream(self) -> "Stream":
        """A filter that takes one sequence in pieces.

        Returns
        -------
        Stream
        """
        self._check_fitted()
        return Stream(self)

    @Fitted
    def initial_(self) -> Array:
        return self._chain.initial

    @Fitted
    def transitions_(self) -> Array:
        return self._chain.transitions

    @property
    def _rows_depend(self) -> bool:
        return True

    def _steps(self, X: Any, lengths: Any, noise_var: Any) -> tuple[Table, Scorers, Array]:
        """X as a table, the scorers of its rows' likelihoods, and where its sequences start."""
        if not self._learned:
            self._check_fitted()
        table, densities = self._adapter.read_noisy(X, noise_var)
        scorers = self._likelihoods if noise_var is None else Scorers(densities, self._likelihoods.log_weights)
        return table, scorers, sequence_starts(lengths, table.n_rows)

    def _decide(self, posteriors: Array, loss: Any, actions: Any) -> Array:
        checked, table = (
            check_loss(loss, self.classes_, actions, unsorted=self._adapter.unsorted),
            ArrayTable(posteriors),
        )
        scorers = Scorers(GivenPosteriors(self.classes_.size), np.zeros(self.classes_.size))
        return loss_decider(checked, scorers, table, checked.actions).decide(table, checked.per_row)


class Stream:
    """The state of a filter between pieces of one sequence, from `stream()`. It can be saved and resumed.

    Attributes
    ----------
    model : HiddenMarkovModel or SequenceClassifier
        As it was when the stream began.
    n_steps : int

    Examples
    --------
    >>> emissions = fb.GaussianClassifier.from_parameters([0, 2], 1)
    >>> stream = fb.HiddenMarkovModel.from_parameters([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], emissions).stream()
    >>> stream.update([2.0]).round(2), stream.update([1.0]).round(2)
    (array([[0.12, 0.88]]), array([[0.2, 0.8]]))
    """

    def __init__(self, model: SequenceModel) -> None:
        self._model, self._n_steps, self._belief = held(model, self), 0, model._chain.new_belief()

    @property
    def model(self) -> SequenceModel:
        return self._model

    @property
    def n_steps(self) -> int:
        return self._n_steps

    def update(self, rows: RowsLike, *, noise_var: ByLabel | None = None) -> Array:
        """These rows' filtered posteriors. An error changes nothing.

        Returns
        -------
        array of shape (steps, states)
        """
        model, belief = self._model, self._belief.copy()
        if noise_var is not None:
            noise_var = aligned_arguments(model, RowLayout(rows), {"noise_var": noise_var})["noise_var"]
        table, densities = model._adapter.read_noisy(rows, noise_var)
        scorers = model._likelihoods if noise_var is None else Scorers(densities, model._likelihoods.log_weights)
        out = np.empty((table.n_rows, model._chain.states), table.dtype)
        model._chain.filter(table, scorers[_POSTERIOR], _NO_STARTS, out, belief)
        self._belief, self._n_steps = belief, self._n_steps + table.n_rows
        return out

    def decide(
        self,
        rows: RowsLike,
        loss: ByLabel | None = None,
        *,
        actions: Labels | None = None,
        noise_var: ByLabel | None = None,
    ) -> Array:
        """As `update`, giving each row's action of least expected loss. The loss is `loss[true state, action]`.

        Returns
        -------
        array of shape (steps,)
        """
        trial = object.__new__(Stream)
        vars(trial).update(vars(self))
        if loss is not None and index_of(rows) is not None:
            loss = aligned_arguments(None, RowLayout(rows), {"loss": loss})["loss"]
        result = self._model._decide(trial.update(rows, noise_var=noise_var), loss, actions)
        vars(self).update(vars(trial))
        return result

    def __getstate__(self) -> dict[str, Any]:
        """A predicted probability below 1e-50 is held as its log."""
        predicted = self._belief[0, : self.model._chain.states]
        return {"format": FORMAT_VERSION, "model": self.model, "n_steps": self.n_steps, "predicted": predicted}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format(state["format"])
        Stream.__init__(self, state["model"])
        self._n_steps = int(state["n_steps"])
        self._belief[0, : self.model._chain.states] = state["predicted"]
