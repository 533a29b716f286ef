"""All that a naive or semi-naive fit keeps of its rows. Sufficient statistics of different rows add up."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from fastbayes._core.counts import Counts, Slots
from fastbayes._core.covariance_types import DIAGONAL
from fastbayes._core.moments import Moments
from fastbayes._core.state import stored_array
from fastbayes._input.categories import Encoder, sorted_categories
from fastbayes._input.labels import distinct_labels
from fastbayes._input.table import Table
from fastbayes._runtime.arrays import Array
from fastbayes._runtime.workspace import round_up

MOST_TABLE_BYTES = 1 << 30


class Family(IntEnum):
    gaussian = 0
    categorical = 1
    bernoulli = 2
    multinomial = 3
    poisson = 4


class SufficientStatistics(NamedTuple):
    families: Array
    moments: Moments  # diagonal, with zeros in the coded columns
    encoder: Encoder
    counts: Counts

    @property
    def shown(self) -> Array:
        """The columns in which some row had a value."""
        shown = self.moments.counts.max(axis=0) > 0
        shown[self.encoder.columns] = self.encoder.sizes > 0
        return shown

    def of_columns(self, columns: Array) -> Moments:
        moments = self.moments
        return moments if columns.size == self.families.size else moments.reordered(columns.tolist())

    def without_unused(self) -> "SufficientStatistics":
        """Without the categories that only a frame's dtype or rows of weight 0 held."""
        used = np.split(self.counts.singles.any(axis=0), self.counts.slots.starts[1:])
        kept = {j: values[seen[:-1]] for (j, values), seen in zip(self.encoder.categories.items(), used, strict=False)}
        encoder = Encoder(kept | {j: self.encoder.categories[j] for j in self.encoder.cuts}, self.encoder.cuts)
        if np.array_equal(encoder.sizes, self.encoder.sizes):
            return self
        counts = Counts.zeros(Slots(encoder.sizes), self.moments.weights.size, bool(self.counts.pairs.size))
        self._add_counts_to(counts, encoder, np.arange(len(counts.singles)), np.arange(self.families.size))
        return self._replace(encoder=encoder, counts=counts)

    def _add_counts_to(self, counts: Counts, encoder: Encoder, classes: Array, columns: Array) -> None:
        """`columns` has the place there of each of these columns."""
        starts, indices = dict(zip(encoder.categories, counts.slots.starts.tolist(), strict=True)), []
        for j, values in self.encoder.categories.items():
            if (target := int(columns[j])) not in starts:  # it was never shown, and has turned out to hold numbers
                indices.append(counts.slots.total - 1)
                continue
            index = {value: code for code, value in enumerate(encoder.categories[target].tolist())}
            indices += [starts[target] + index.get(value, len(index)) for value in [*values.tolist(), None]]
        if counts.slots.total:
            counts.add(self.counts, classes, np.array(indices, np.int64))

    def exported(self) -> dict[str, Any]:
        return {
            "families": [Family(family).name for family in np.unique(self.families)],
            "family_of": np.unique(self.families, return_inverse=True)[1],
            "moments": dict(vars(self.moments)),
            "categories": self.encoder.categories,
            "cuts": self.encoder.cuts,
            "singles": self.counts.singles,
            "pairs": self.counts.pairs,
        }

    @classmethod
    def restored(cls, stored: dict[str, Any], classes: int, d: int, paired: bool) -> "SufficientStatistics":
        families = np.array([Family[name] for name in stored["families"]])[stored["family_of"]]
        categories = {
            int(j): distinct_labels(v, "categories") if len(v) else v for j, v in stored["categories"].items()
        }
        cuts = {j: stored_array(v, (max(categories[j].size - 1, 0),)) for j, v in stored["cuts"].items()}
        encoder, shapes = Encoder(categories, cuts), [(classes,), *[(classes, d)] * 3]
        coded = np.arange(d) if paired else np.flatnonzero(families == Family.categorical)
        if families.shape != (d,) or not np.array_equal(encoder.columns, coded):
            raise ValueError("the families do not match the columns")
        moments = Moments(*map(stored_array, (stored["moments"][name] for name in Moments.__annotations__), shapes))
        slots = Slots(encoder.sizes)
        singles = stored_array(stored["singles"], (classes, slots.total))
        pairs = stored_array(stored["pairs"], (classes, slots.pair_starts[-1] if paired else 0))
        return cls(families, moments, encoder, Counts(slots, singles, pairs))


def check_size(sizes: dict[int, int], classes: int, paired: bool, table: Table) -> None:
    """Refuse tables past the limit, given the number of categories in each coded column."""
    slots = sum(sizes.values()) + len(sizes)
    lines = slots + (slots**2 - sum((size + 1) ** 2 for size in sizes.values())) * paired
    if (needed := 8 * round_up(classes + 1, 8) * lines) > MOST_TABLE_BYTES:
        widest = max(sizes, key=sizes.__getitem__)
        raise ValueError(
            f"The tables would take {needed / 2**30:.1f} GB, over the limit of {MOST_TABLE_BYTES >> 30} GB. Of the "
            f"{len(sizes)} columns, {table.column_name(widest)} has the most categories: {sizes[widest]}. "
            "Leave it out if it is an identifier, or group its rare values."
        )


def added(
    parts: Sequence[tuple[SufficientStatistics, Array, Array]], classes: int, paired: bool, table: Table
) -> SufficientStatistics:
    """The sum of sufficient statistics, each with the indices of its classes and of its columns. `table` only names
    columns."""
    families, shown = parts[0][0].families.copy(), np.zeros(table.n_columns, bool)
    values: dict[int, list[Any]] = {}
    cuts: dict[int, Array] = {}
    for statistics, _, columns in parts:
        if (
            clash := np.flatnonzero(shown[columns] & statistics.shown & (families[columns] != statistics.families))
        ).size:
            names = Family(families[columns[clash[0]]]).name, Family(statistics.families[clash[0]]).name
            raise ValueError(
                f"The {table.column_name(columns[clash[0]])} is {names[0]} in one fit and {names[1]} in another."
            )
        families[columns[statistics.shown]], shown[columns[statistics.shown]] = (
            statistics.families[statistics.shown],
            True,
        )
        for j, categories in statistics.encoder.categories.items():
            if (target := int(columns[j])) in parts[0][0].encoder.categories:
                parts[0][0].encoder.refuse_other_type(target, categories.tolist(), table.column_name(target))
            if j in statistics.encoder.cuts and categories.size:
                if not np.array_equal(
                    cuts.setdefault(target, statistics.encoder.cuts[j]), statistics.encoder.cuts[j]
                ) or values.get(target, categories.tolist()) not in ([], categories.tolist()):
                    raise ValueError(
                        f"The fits cannot be added up: {table.column_name(target)} is binned by quantiles, which "
                        'differ between them. Fit all rows at once, or bin it yourself and call it "categorical".'
                    )
                values[target] = []
            values.setdefault(target, []).extend(categories.tolist())
    coded = range(families.size) if paired else np.flatnonzero(families == Family.categorical).tolist()
    encoder = Encoder({j: sorted_categories(values.get(j, ())) for j in coded}, cuts)
    check_size(dict(zip(coded, encoder.sizes.tolist(), strict=True)), classes, paired, table)
    counts, moments = Counts.zeros(Slots(encoder.sizes), classes, paired), []
    for statistics, indices, columns in parts:
        statistics._add_counts_to(counts, encoder, indices, columns)
        moments.append(statistics.moments.reordered(np.argsort(columns).tolist()).placed(indices, classes, DIAGONAL))
    return SufficientStatistics(families, sum(moments[1:], moments[0]), encoder, counts)
