"""Ways to split rows for cross-validation.

Each row gets a *fold*. A *split* trains on some folds and tests on others.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from logitmill.encoding.levels import KeyIndex, recode
from logitmill.encoding.rows import Rows
from logitmill.errors import Error
from logitmill.kernels.columns import Array
from logitmill.training.learning import Learned

MAX_FOLDS = 10_000


def check_fold_count(count: Any, least: int) -> None:
    if isinstance(count, bool) or not isinstance(count, Integral) or not least <= int(count) <= MAX_FOLDS:
        raise Error(f"The number of folds must be a whole number from {least} to {MAX_FOLDS:,}, not {count!r}.")


@dataclass(frozen=True)
class TimeFolds:
    """Cut the rows at quantiles of `column` into n + 1 periods, and test each but the first on those before it.

    Rows with equal times stay together. The column is a feature only if `features` names it.
    """

    column: str
    n: int = 5

    def __post_init__(self) -> None:
        check_fold_count(self.n, 1)


@dataclass(frozen=True)
class Holdout:
    """Train on all of X, and test on `data`. Its label and other roles are the same columns, unless given."""

    data: Any
    y: Any = None
    sample_weight: Any = None
    offset: Any = None
    trials: Any = None


@dataclass(frozen=True)
class Splits:
    fold_of: Callable[[Rows], Array]
    train: Array  # [splits, folds]: 1 where the split trains on the fold.
    test: Array


def mix(values: Array, seed: int) -> Array:
    """SplitMix64's output for the state (value + 1) * gamma + seed."""
    state = (values.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed % 2**64)
    state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(state ^ state >> np.uint64(31))


def _positions(rows: Rows) -> Array:
    given = rows.positions
    return np.arange(given.start, given.stop) if isinstance(given, range) else given


def fold_of_position(positions: Array, count: int, seed: int) -> Array:
    """Each run of `count` rows is dealt to the folds from a hashed start, so that they are equally large."""
    run, place = np.divmod(positions, count)
    return np.asarray(((mix(run, seed) % np.uint64(count)).astype(np.int64) + place) % count, np.int16)


def _by_position(count: int, seed: int, rows: Rows) -> Array:
    return fold_of_position(_positions(rows), count, seed)


def _by_group(index: KeyIndex, folds: Array, rows: Rows) -> Array:
    assert rows.group is not None
    return recode(rows.group.codes, folds[index.find(rows.group.keys)])


def _by_time(edges: Array, rows: Rows) -> Array:
    assert rows.time is not None
    return np.searchsorted(edges, rows.time).astype(np.int16)


def _by_table(folds: Array, rows: Rows) -> Array:
    return np.asarray(folds[_positions(rows)])


def k_folds(count: int, seed: int, learned: Learned) -> Splits:
    groups, test = learned.groups, np.eye(count)
    units, what = (learned.rows, "rows") if groups is None else (len(groups), "groups")
    if count > units:
        raise Error(f"cv asks for {count} folds, but there are only {units} {what}.")
    if groups is None:
        return Splits(partial(_by_position, count, seed), 1 - test, test)
    folds = np.empty(len(groups), np.int16)
    folds[np.argsort(mix(groups.hashes(), seed), kind="stable")] = np.arange(len(groups)) % count
    return Splits(partial(_by_group, KeyIndex(groups), folds), 1 - test, test)


def time_folds(cv: TimeFolds, learned: Learned) -> Splits:
    assert learned.times is not None
    edges = learned.times.edges(cv.n + 1)
    if len(edges) < cv.n:
        raise Error(
            f"The times in column {cv.column!r} fall into only {len(edges) + 1} periods, too few for {cv.n} folds."
        )
    return Splits(partial(_by_time, edges), np.tri(cv.n, cv.n + 1), np.eye(cv.n, cv.n + 1, 1))


def listed_folds(pairs: list[tuple[Any, Any]], rows: int) -> Splits:
    """From (train, test) indices. Rows that every split treats alike are one fold."""
    masks = np.zeros((2, len(pairs), rows), bool)
    for split, pair in enumerate(pairs):
        for side, indices in enumerate(pair):
            try:
                masks[side, split, indices] = True
            except IndexError as error:
                raise Error(f"Split {split} of cv does not fit the {rows:,} rows: {error}") from None
            if np.asarray(indices).dtype != bool and masks[side, split].sum() < len(indices):
                raise Error(f"Split {split} of cv lists a row twice.")
    patterns = np.ascontiguousarray(np.packbits(masks.reshape(-1, rows), axis=0).T)
    _, firsts, folds = np.unique(patterns.view(f"V{patterns.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    train, test = np.ascontiguousarray(masks[:, :, firsts], np.float64)
    return Splits(partial(_by_table, folds.astype(np.int32)), train, test)
