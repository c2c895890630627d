"""The user's choices about how columns become terms."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, Literal

from logitmill.errors import Error

MAX_TERMS = 50_000_000
MAX_BINS = 10_000
LARGEST_VALUE = 1e100  # Squares of it, summed over any number of rows, stay finite.


def _plain(level: Any) -> Any:
    """A level as a value that a model file can hold."""
    level = level.item() if hasattr(level, "item") else level
    if level != level:
        return None
    if isinstance(level, bytes):
        return level.decode(errors="backslashreplace")
    return level if level is None or isinstance(level, int | float | str) else str(level)


@dataclass(frozen=True)
class Features:
    """Which columns to use, and how.

    Attributes:
        columns: The columns to use. By default, all that have no other role.
        exclude: Columns to leave out.
        categorical: Numeric columns whose values are levels.
        reference: {column: level}. The level has no term, and the others are measured from it.
        hashed: {column or "a:b": buckets}. A level's term is MurmurHash3 (32 bits, seed 0) of its
            UTF-8 text, modulo the number of buckets.
        crosses: Pairs of columns. Two categories give a term for each pair of levels, a category
            and a number give a slope for each level, and two numbers give their product.
        bins: {column: count}. The number is cut at its quantiles, and each bin is a level.
        min_count: Levels with less total weight than this share one term, `<other>`.
        missing: For null or NaN in a number. "mean" fills in the training mean and adds an
            indicator term, "drop" leaves the row out of the fit, and "error" refuses it.
    """

    columns: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()
    reference: Mapping[str, Any] = field(default_factory=dict)
    hashed: Mapping[str, int] = field(default_factory=dict)
    crosses: Sequence[Sequence[str]] = ()
    bins: Mapping[str, int] = field(default_factory=dict)
    min_count: float = 0
    missing: Literal["mean", "drop", "error"] = "mean"

    def __post_init__(self) -> None:
        for option in ("columns", "exclude", "categorical"):
            names = getattr(self, option)
            if names is not None or option != "columns":
                if not isinstance(names, Iterable):
                    raise Error(f"{option} must be a list of column names, not {names!r}.")
                object.__setattr__(self, option, (names,) if isinstance(names, str) else tuple(map(str, names)))
        for option, most in (("hashed", MAX_TERMS), ("bins", MAX_BINS)):
            counts = getattr(self, option)
            if not isinstance(counts, Mapping) or not all(
                isinstance(count, Integral) and 2 <= int(count) <= most for count in counts.values()
            ):
                raise Error(f"{option} must map each column to a whole number from 2 to {most:,}, not {counts!r}.")
        if not isinstance(self.reference, Mapping):
            raise Error(f"reference must map each column to a level, not {self.reference!r}.")
        for cross in self.crosses if isinstance(self.crosses, Collection) else [self.crosses]:
            if not isinstance(cross, list | tuple) or len(cross) != 2 or cross[0] == cross[1]:
                raise Error(f"Each of crosses must be a pair of different columns, such as ('a', 'b'), not {cross!r}.")
        object.__setattr__(self, "crosses", tuple(tuple(map(str, cross)) for cross in self.crosses))
        if len(set(map(frozenset, self.crosses))) < len(self.crosses):
            raise Error(f"crosses holds the same pair of columns twice: {self.crosses!r}.")
        for option in ("hashed", "bins"):
            object.__setattr__(self, option, {name: int(count) for name, count in getattr(self, option).items()})
        object.__setattr__(self, "reference", {name: _plain(level) for name, level in self.reference.items()})
        if both := set(self.bins) & {*self.categorical, *self.hashed}:
            raise Error(f"Column {min(both)!r} is in bins, and also in categorical or hashed. Choose one.")
        if not (isinstance(self.min_count, Real) and self.min_count >= 0):
            raise Error(f"min_count must be a number, 0 or more, not {self.min_count!r}.")
        object.__setattr__(self, "min_count", _plain(self.min_count))
        if self.missing not in ("mean", "drop", "error"):
            raise Error(f"missing must be 'mean', 'drop' or 'error', not {self.missing!r}.")

    @property
    def crossed(self) -> list[str]:
        return [name for cross in self.crosses for name in cross]

    @property
    def hashed_columns(self) -> set[str]:
        return set(self.hashed) - {":".join(cross) for cross in self.crosses}
