"""All that a naive or semi-naive fit keeps of its rows. Sufficient statistics of different rows add up."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from fastbayes._core.counts import MOST_PAIRED, Counts, Slots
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
    binned = 5
    ignore = 6


def is_coded(families: Array, paired: bool) -> Array:
    return paired | (families == Family.categorical) | (families >= Family.binned)


class SufficientStatistics(NamedTuple):
    families: Array
    moments: Moments  # diagonal, with zeros in the coded columns
    encoder: Encoder
    counts: Counts
    automatic: Array  # the columns whose family was left to "auto"

    @property
    def shown(self) -> Array:
        """The columns in which some row had a value."""
        shown = self.moments.counts.max(axis=0) > 0
        shown[self.encoder.columns] = self.encoder.sizes > 0
        return shown

    @property
    def binary(self) -> Array:
        """Of the automatic columns of numbers, those that have shown nothing but 0 and 1."""
        mean, variance = self.moments.overall()
        constant = (self.families == Family.gaussian) & (variance == 0) & ((mean == 0) | (mean == 1))
        return self.automatic & (constant | (self.families == Family.bernoulli))

    def with_binary(self, binary: Array) -> "SufficientStatistics":
        """Those of the `binary` columns that vary become Bernoulli. Its moments are a Gaussian's."""
        if not binary.any():
            return self
        return self._replace(
            families=np.where(binary & (self.moments.overall()[1] > 0), Family.bernoulli, self.families)
        )

    def of_columns(self, columns: Array) -> Moments:
        moments = self.moments
        return moments if columns.size == self.families.size else moments.reordered(columns.tolist())

    def without_unused(self) -> "SufficientStatistics":
        """Without the categories that only a frame's dtype or rows of weight 0 held."""
        used = np.split(self.counts.singles.any(axis=0), self.counts.slots.starts[1:])
        kept = {j: values[seen[:-1]] for (j, values), seen in zip(self.encoder.categories.items(), used, strict=False)}
        encoder = Encoder(
            kept | {j: self.encoder.categories[j] for j in self.encoder.cuts},
            self.encoder.cuts,
            ignored=self.encoder.ignored,
        )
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
            own = values if j in self.encoder.cuts and target in encoder.cuts else encoder.categories[target]
            index = {value: code for code, value in enumerate(own.tolist() if encoder.categories[target].size else ())}
            index_of_missing = encoder.categories[target].size
            indices += [starts[target] + index.get(value, index_of_missing) for value in [*values.tolist(), None]]
        if counts.slots.total:
            counts.add(self.counts, classes, np.array(indices, np.int64))
            counts.singles[:, counts.slots.missing] = 0.0

    def exported(self) -> dict[str, Any]:
        return {
            "families": [Family(family).name for family in np.unique(self.families)],
            "family_of": np.unique(self.families, return_inverse=True)[1],
            "moments": dict(vars(self.moments)),
            "categories": self.encoder.categories,
            "cuts": self.encoder.cuts,
            "singles": self.counts.singles,
            "pairs": self.counts.pairs,
            "most_paired": self.counts.slots.most_paired,
            "automatic": self.automatic,
        }

    @classmethod
    def restored(cls, stored: dict[str, Any], classes: int, d: int, paired: bool) -> "SufficientStatistics":
        families = np.array([Family[name] for name in stored["families"]])[stored["family_of"]]
        categories = {
            int(j): distinct_labels(v, "categories") if len(v) else v for j, v in stored["categories"].items()
        }
        cuts = {j: stored_array(v, (max(categories[j].size - 1, 0),)) for j, v in stored["cuts"].items()}
        encoder, shapes = encoder_of(categories, cuts, families), [(classes,), *[(classes, d)] * 3]
        automatic = np.array(stored.get("automatic", np.zeros(d)), bool)  # format 1 has neither this nor "most_paired"
        coded = np.flatnonzero(is_coded(families, paired))
        if not families.shape == automatic.shape == (d,) or not np.array_equal(encoder.columns, coded):
            raise ValueError("the families do not match the columns")
        moments = Moments(*map(stored_array, (stored["moments"][name] for name in Moments.__annotations__), shapes))
        slots = Slots(encoder.sizes, float(stored.get("most_paired", np.inf)))
        singles = stored_array(stored["singles"], (classes, slots.total))
        pairs = stored_array(stored["pairs"], (classes, slots.paired.pair_starts[-1] if paired else 0))
        return cls(families, moments, encoder, Counts(slots, singles, pairs), automatic)


def encoder_of(categories: dict[int, Array], cuts: dict[int, Array], families: Array) -> Encoder:
    return Encoder(categories, cuts, ignored=np.flatnonzero(families == Family.ignore).tolist())


def check_size(sizes: dict[int, int], classes: int, paired: bool, table: Table) -> None:
    """Refuse tables past the limit, given the number of categories in each coded column."""
    widths = [size + 1 if size <= MOST_PAIRED else 1 for size in sizes.values()]
    lines = sum(sizes.values()) + len(sizes) + (sum(widths) ** 2 - sum(width**2 for width in widths)) * paired
    if (needed := 8 * round_up(classes + 1, 8) * lines) > MOST_TABLE_BYTES:
        widest = max(sizes, key=sizes.__getitem__)
        raise ValueError(
            f"The tables would take {needed / 2**30:.1f} GB, over the limit of {MOST_TABLE_BYTES >> 30} GB. Of the "
            f"{len(sizes)} columns, {table.column_name(widest)} has the most categories: {sizes[widest]}. "
            'Call it "ignore" if it is an identifier, or group its rare values.'
        )


def added(
    parts: Sequence[tuple[SufficientStatistics, Array, Array]], classes: int, paired: bool, table: Table
) -> SufficientStatistics:
    """The sum of sufficient statistics, each with the indices of its classes and of its columns. `table` only names
    columns."""
    families, automatic, binary = _united_families(parts, paired, table)
    values: dict[int, list[Any]] = {}
    cuts: dict[int, Array] = {}
    for statistics, _, columns in parts:
        for j, categories in statistics.encoder.categories.items():
            if families[target := int(columns[j])] == Family.ignore or not categories.size:
                continue
            if target in parts[0][0].encoder.categories:
                parts[0][0].encoder.refuse_other_type(target, categories.tolist(), table.column_name(target))
            if j not in statistics.encoder.cuts:
                values.setdefault(target, []).extend(categories.tolist())
                continue
            edges, medians = (
                cuts.setdefault(target, statistics.encoder.cuts[j]),
                values.setdefault(target, [*categories]),
            )
            if not np.array_equal(edges, statistics.encoder.cuts[j]) or (not edges.size and medians != [*categories]):
                raise _other_bins(table.column_name(target))
    coded = np.flatnonzero(is_coded(families, paired)).tolist()
    encoder = encoder_of({j: sorted_categories(values.get(j, ())) for j in coded}, cuts, families)
    check_size(dict(zip(coded, encoder.sizes.tolist(), strict=True)), classes, paired, table)
    counts, moments = Counts.zeros(Slots(encoder.sizes), classes, paired), []
    for statistics, indices, columns in parts:
        statistics._add_counts_to(counts, encoder, indices, columns)
        moments.append(statistics.moments.reordered(np.argsort(columns).tolist()).placed(indices, classes, DIAGONAL))
    return SufficientStatistics(families, sum(moments[1:], moments[0]), encoder, counts, automatic).with_binary(binary)


def _united_families(
    parts: Sequence[tuple[SufficientStatistics, Array, Array]], paired: bool, table: Table
) -> tuple[Array, Array, Array]:
    """Each column's family, whether it is automatic, and whether it is Gaussian only until that is found `binary`."""
    own, shown, automatic, binary = np.empty((4, len(parts), table.n_columns), int)
    for p, (statistics, _, columns) in enumerate(parts):
        own[p, columns], shown[p, columns] = statistics.families, statistics.shown
        automatic[p, columns], binary[p, columns] = statistics.automatic, statistics.binary | ~statistics.shown
    any_automatic, ignored = automatic.sum(axis=0) > 0, (own == Family.ignore).any(axis=0)
    named = ((own == Family.bernoulli) & (automatic == 0)).any(axis=0)
    own[(own == Family.bernoulli) & any_automatic & ~named] = Family.gaussian
    if paired:  # format 1 names a binned column by the family that naive Bayes would give it
        own[np.isin(own, (Family.gaussian, Family.multinomial, Family.poisson))] = Family.binned
    families = np.where(ignored, Family.ignore, own[shown.argmax(axis=0), np.arange(table.n_columns)])
    for p, j in np.argwhere((own != families) & (shown > 0) & ~ignored)[:1].tolist():
        if {families[j], own[p, j]} == {Family.binned, Family.gaussian}:
            raise _other_bins(table.column_name(j))
        names = Family(families[j]).name, Family(own[p, j]).name
        raise ValueError(f"The {table.column_name(j)} is {names[0]} in one fit and {names[1]} in another.")
    return families, any_automatic, any_automatic & binary.all(axis=0) & (families == Family.gaussian)


def _other_bins(name: str) -> ValueError:
    return ValueError(
        f"The fits cannot be added up: {name} is binned by quantiles, which differ between them. Fit the others with "
        "features=first.features_ | first.bin_edges_, or use partial_fit."
    )
