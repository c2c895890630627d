"""Which classes a model tells apart, and how labels and class weights map to them."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from logitmill.encoding.extract import MAX_CLASSES, too_many_labels
from logitmill.encoding.levels import recode
from logitmill.encoding.recipe import Roles
from logitmill.encoding.rows import Labels, Rows
from logitmill.errors import Error, listed, warn
from logitmill.kernels.columns import Array

_STRAY_SHARE = 1e-3  # A third class with fewer of the rows than this, or one row, may be a slip.
_NULL_SPELLINGS = ("", "?", "na", "n/a", "nan", "null")


@dataclass(frozen=True)
class Classes:
    values: list[Any]  # Sorted, but for a binary model the positive class is last.
    rows: Array
    weights: Array  # Each class's total weight, before the class weights.
    factors: Array  # The class weights.
    one_against_rest: bool = False  # Then every label but the positive one is the first class.

    @property
    def outputs(self) -> int:
        return 1 if len(self.values) == 2 else len(self.values)

    @cached_property
    def total_weight(self) -> float:
        return float((self.weights * self.factors).sum())

    def extended(self, later: Classes) -> Classes:
        """With the counts of more rows of the same classes."""
        return replace(self, rows=self.rows + later.rows, weights=self.weights + later.weights, factors=later.factors)

    def to_array(self) -> Array:
        kinds = {type(value) for value in self.values}
        if kinds == {int} and max(self.values) >= 1 << 63:
            return np.array(self.values, np.uint64)
        return np.array(self.values, object if str in kinds and len(kinds) > 1 else None)

    def _number_of(self, label: Any) -> int:
        """For a label that equals no class. A CSV file may give the class "1" as 1, and the other way round."""
        for k, value in enumerate(self.values):
            if spells(label, value) or spells(value, label):
                return k
        return 0 if self.one_against_rest else -1

    def encode(self, rows: Rows, roles: Roles) -> tuple[Array, Array | None]:
        """Each row's class number (or its share of successes) and its weight in the loss."""
        is_plain = set(self.factors.tolist()) == {1}
        if not isinstance(rows.label, Labels):
            assert rows.label is not None
            if self.outputs > 1:
                raise Error(f"Trials need a binary model, and this one has {len(self.values)} classes.")
            factor = self.factors[1] * rows.label + self.factors[0] * (1 - rows.label)
            shares = rows.label if is_plain else self.factors[1] * rows.label / np.where(factor > 0, factor, 1)
            return shares, rows.weight if is_plain else rows.weight * factor
        numbers = {value: k for k, value in enumerate(self.values)}
        lookup = [numbers[value] if value in numbers else self._number_of(value) for value in rows.label.values]
        if lookup == list(range(len(lookup))) and rows.label.codes.itemsize == 1 and len(numbers) < 128:
            label = rows.label.codes.view(np.int8)
        else:
            label = recode(rows.label.codes, np.array(lookup, np.int8 if len(numbers) < 128 else np.int16))
        if -1 in lookup and label.min() < 0:
            stranger = rows.label.values[rows.label.codes[label.argmin()]]
            raise Error(
                f"There is a {stranger!r} in {roles.title('label')}, but the classes are {listed(self.values)}."
            )
        if is_plain:
            return label, rows.weight
        return label, self.factors[label] if rows.weight is None else self.factors[label] * rows.weight


def spells(text: Any, value: Any) -> bool:
    """Whether `text` is a way to write the number or boolean `value`."""
    if not (isinstance(text, str) and isinstance(value, int | float)):
        return False
    try:
        return float(text) == value
    except ValueError:
        return text.lower() == str(value).lower()


def find_label(wanted: Any, values: Iterable[Any], option: str) -> Any:
    """The label that an option names. The command line can only give it as text."""
    values = list(values)
    matches = [value for value in values if value == wanted] or [value for value in values if spells(wanted, value)]
    if not matches:
        raise Error(f"{option} names the label {wanted!r}, but the labels are {listed(values)}.")
    return matches[0]


def _check_labels(values: list[Any], roles: Roles) -> None:
    if len(values) == 1:
        raise Error(f"There is only one class, {values[0]!r}, in {roles.title('label')}. A fit needs two or more.")
    if len(values) > MAX_CLASSES:
        raise too_many_labels(roles, values)
    floats = [value for value in values if isinstance(value, float)]
    if not all(map(math.isfinite, floats)):
        raise Error(f"There is an infinity in {roles.title('label')}.")
    if len(values) > 2 and not all(value.is_integer() for value in floats):
        raise too_many_labels(roles, [value for value in floats if not value.is_integer()])
    spellings = defaultdict(list)
    for value in values:
        if isinstance(value, str):
            spellings["".join(unicodedata.normalize("NFKC", value).split()).casefold().removesuffix(".")].append(value)
    for alike in spellings.values():
        if len(alike) > 1:
            raise Error(
                f"The values {listed(alike)} in {roles.title('label')} differ only by case or spaces, or by a final "
                "full stop. "
                "Spell each class one way, and give classes that really differ names that do."
            )


def _warn_of_written_nulls(counts: dict[Any, Array], roles: Roles) -> None:
    for value, (rows, _) in counts.items() if len(counts) > 2 else ():
        if isinstance(value, str) and value.strip().lower() in _NULL_SPELLINGS:
            warn(
                f"In {roles.title('label')}, {value!r} ({rows:,.0f} rows) is taken as a label. If it means a missing "
                f"one, filter those rows out, or for a CSV file use CSV(path, null={value!r}) or --null."
            )


def _factors(class_weight: Any, values: list[Any], weights: Array) -> Array:
    factors = np.ones(len(values))
    if isinstance(class_weight, Mapping):
        for label, factor in class_weight.items():
            factors[values.index(find_label(label, values, "class_weight"))] = factor
    elif class_weight == "balanced":
        factors = weights.sum() / (len(values) * np.where(weights > 0, weights, np.inf))
    return factors


def learn_classes(
    counts: dict[Any, Array],
    roles: Roles,
    positive: Any,
    class_weight: Any,
    declared: list[Any] | None = None,
) -> Classes:
    """From each label's rows and weight. `declared` lists the labels, if the rows may lack some."""
    counts = {value: count for value, count in counts.items() if count[0]}
    if declared is not None:
        if strangers := [value for value in counts if value not in declared]:
            raise Error(
                f"There is a {strangers[0]!r} in {roles.title('label')}, but the classes are {listed(declared)}."
            )
        counts = {value: counts.get(value, np.zeros(2)) for value in declared}
    values = sorted(counts, key=lambda value: (isinstance(value, str), value))
    _check_labels(values, roles)
    if declared is None:
        _warn_of_written_nulls(counts, roles)
    table, is_merged = np.array([counts[value] for value in values]), positive is not None and len(values) > 2
    if positive is not None:
        k = values.index(find_label(positive, values, "positive"))
        values = [f"not {values[k]}" if is_merged else values[1 - k], values[k]]
        table = np.array([np.delete(table, k, axis=0).sum(axis=0), table[k]])
    rows, weights = table.T.copy()
    if len(values) > 2 and declared is None:
        is_stray = rows < max(_STRAY_SHARE * rows.sum() * 3 / len(values), 2)
        if 0 < is_stray.sum() <= len(values) - 2:
            strays = ", ".join(
                f"{values[k]!r} ({rows[k]:,.0f} of {rows.sum():,.0f} rows)" for k in np.flatnonzero(is_stray)[:8]
            )
            warn(
                f"The model has {len(values)} classes, but in {roles.title('label')}, so rare a value may be a stray: "
                f"{strays}. For a binary model, name the event with positive, or filter such rows out."
            )
    classes = Classes(values, rows.astype(np.int64), weights, _factors(class_weight, values, weights), is_merged)
    if declared is None and np.count_nonzero(classes.factors) < len(values):
        raise Error(f"class_weight gives the class {values[int(classes.factors.argmin())]!r} no weight.")
    return classes
