"""Score one row from a dict, in plain Python. This is also the reference reader of the JSON."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from math import exp, hypot, isnan, prod
from operator import mul, sub
from typing import Any

import numpy as np

from logitmill.encoding.blocks import Category
from logitmill.encoding.levels import CROSS, Keys
from logitmill.errors import Error
from logitmill.export.description import FORMAT, VERSION, Json, describe, level_key
from logitmill.export.row_values import NUMBER_TYPES, Unhandled, as_days, as_key, as_number, as_vector
from logitmill.model.parts import Model
from logitmill.scoring.encoder import warn_of_surprises

Row = dict[str, Any]
Effect = Sequence[float]  # What something adds to each margin.
Surprises = list[tuple[str, str]]  # ("unseen" or "missing", a feature's name)

_PYTHON_NUMBERS = frozenset({float, int, bool})
_BYTES_PER_TERM, _BYTES_PER_OUTPUT = 600, 64  # Of Python objects, while a scorer is built.


def row_scorer(model: Model, memory_limit: int) -> RowScorer | None:
    """None if the model has no description, or one too large for the limit."""
    encoding = model.encoding
    pooled = sum(len(block.pooled_weights) for block in encoding.blocks if isinstance(block, Category))
    if (encoding.n_slots + pooled) * (_BYTES_PER_TERM + _BYTES_PER_OUTPUT * len(model.coef)) > memory_limit:
        return None
    try:
        return RowScorer(describe(model), takes_days=False)
    except Error:
        return None


def _note_missing(feature: Json, allows_missing: bool, surprises: Surprises) -> None:
    if not allows_missing:
        raise Unhandled
    if feature["complete"]:
        surprises.append(("missing", feature["name"]))


class _Numbers:
    """All the features of the kind "number" at once, so that the loops over them are Python's built-in ones."""

    def __init__(self, described: Json) -> None:
        numbers = [feature for feature in described["features"] if feature["kind"] == "number"]
        elements = [feature for feature in numbers if "position" in feature]
        singles = [feature for feature in numbers if "position" not in feature and len(feature["columns"]) == 1]
        products = [feature for feature in numbers if len(feature["columns"]) == 2]
        self._names = [feature["columns"][0] for feature in singles]
        vectors = [feature["columns"][0] for feature in elements if feature["position"] == 0]
        self._vectors = [(name, described["columns"][name]["length"]) for name in vectors]
        self._pairs = [feature["columns"] for feature in products]
        self._features, self._allows_missing = [*singles, *elements, *products], described["allows_missing"]
        self._centres = [feature["centre"] for feature in self._features]
        self._outputs = [
            (intercept, [feature["coef"][k] for feature in self._features])
            for k, intercept in enumerate(described["intercept"])
        ]

    def effects(self, row: Row, surprises: Surprises) -> list[Effect]:
        """That of the intercept and the numbers present, and then that of each missing number."""
        values = list(map(row.__getitem__, self._names))
        for name, length in self._vectors:
            values += as_vector(row[name], length)
        for pair in self._pairs:
            values.append(prod(as_number(row[name]) for name in pair))
        kinds, effects = set(map(type, values)), []
        # The norm is NaN or large if any value is, so one call vouches for the usual row.
        if not (kinds <= NUMBER_TYPES and hypot(*values) < 2.0**62):
            values = list(map(as_number, values))
            for j in [j for j, value in enumerate(values) if isnan(value)]:
                _note_missing(self._features[j], self._allows_missing, surprises)
                effects.append(self._features[j]["if_missing"])
                values[j] = self._centres[j]
        elif not kinds <= _PYTHON_NUMBERS:  # NumPy's float32 would stay float32.
            values = list(map(float, values))
        centred = list(map(sub, values, self._centres, strict=False))
        return [[intercept + sum(map(mul, centred, coef, strict=False)) for intercept, coef in self._outputs], *effects]


class _Feature:
    def __init__(self, feature: Json, allows_missing: bool) -> None:
        self._feature, self._allows_missing = feature, allows_missing

    def effect(self, row: Row, surprises: Surprises) -> Effect:
        raise NotImplementedError

    def _key(self, row: Row) -> bytes:
        names = self._feature["columns"]
        return as_key(row[names[0]]) if len(names) == 1 else as_key(row[names[0]]) + CROSS + as_key(row[names[1]])

    def _number(self, row: Row, surprises: Surprises) -> float:
        number = as_number(row[self._feature["columns"][-1]])
        if isnan(number):
            _note_missing(self._feature, self._allows_missing, surprises)
        return number


class _Category(_Feature):
    def __init__(self, feature: Json, allows_missing: bool) -> None:
        super().__init__({key: value for key, value in feature.items() if key != "levels"}, allows_missing)
        keys = (CROSS.join(map(level_key, level)) for level in feature["levels"])
        self._effects: dict[bytes, Effect] = dict(zip(keys, feature["coef"], strict=True))

    def effect(self, row: Row, surprises: Surprises) -> Effect:
        effect = self._effects.get(self._key(row))
        if effect is None:
            surprises.append(("unseen", self._feature["name"]))
        return effect or self._feature["if_unseen"]


class _Slope(_Category):
    def _key(self, row: Row) -> bytes:
        return as_key(row[self._feature["columns"][0]])

    def effect(self, row: Row, surprises: Surprises) -> Effect:
        number = self._number(row, surprises)
        number = self._feature["mean"] if isnan(number) else number
        return [slope * number for slope in super().effect(row, surprises)]


class _Hashed(_Feature):
    def effect(self, row: Row, surprises: Surprises) -> Effect:
        key = bytearray(self._key(row))
        buckets: list[Effect] = self._feature["coef"]
        return buckets[int(Keys(np.array([0, len(key)]), np.frombuffer(key, np.uint8)).hashes()[0]) % len(buckets)]


class _Binned(_Feature):
    def effect(self, row: Row, surprises: Surprises) -> Effect:
        feature, number = self._feature, self._number(row, surprises)
        effect: Effect = (
            feature["if_missing"] if isnan(number) else feature["coef"][bisect_left(feature["edges"], number)]
        )
        return effect


class _Sparse(_Feature):
    def effect(self, row: Row, surprises: Surprises) -> Effect:
        coef = self._feature["coef"]
        values = list(map(as_number, as_vector(row[self._feature["columns"][0]], len(coef))))
        if any(map(isnan, values)):
            raise Unhandled
        return [sum(map(mul, values, own, strict=False)) for own in zip(*coef, strict=True)]


_KINDS = {"category": _Category, "slope": _Slope, "hashed": _Hashed, "binned": _Binned, "sparse": _Sparse}


def _date_columns(described: Json) -> set[str]:
    """Those that held dates in training, and count as numbers."""
    first_number = {"number": 0, "binned": 0, "slope": 1}
    features = (feature for feature in described["features"] if feature["kind"] in first_number)
    names = {name for feature in features for name in feature["columns"][first_number[feature["kind"]] :]}
    return {name for name in names if described["columns"][name]["type"].startswith(("date", "timestamp"))}


class RowScorer:
    """Gives the results and warnings of the general path, or None where only that path can answer.

    None covers every row that is an error, and unusual values such as a Decimal. A scorer never
    changes once it is built, so threads may share it.
    """

    def __init__(self, described: Json, takes_days: bool = True) -> None:
        """With `takes_days`, a date may also be given as a number of days, which the general path refuses."""
        if (described.get("format"), described.get("version")) != (FORMAT, VERSION):
            raise Error(f"This is not version {VERSION} of the JSON that to_json writes.")
        features = [feature for feature in described["features"] if feature["kind"] != "number"]
        self._numbers, self._offset = _Numbers(described), described["offset"]
        self._others = [_KINDS[feature["kind"]](feature, described["allows_missing"]) for feature in features]
        self._needs_matrix = described["matrix"] and bool(features)
        self._dates, self._takes_days = _date_columns(described), takes_days

    def margins(self, row: Any, offset: Any = None) -> list[float] | None:
        """One for a binary model, and otherwise one for each class. `offset` is a list of one number."""
        if type(row) is not dict or self._needs_matrix:
            return None
        surprises: Surprises = []
        try:
            if self._dates:
                row = row | {name: as_days(row[name], self._takes_days) for name in self._dates}
            effects = self._numbers.effects(row, surprises)
            for feature in self._others:
                effects.append(feature.effect(row, surprises))
            if offset is not None or self._offset:
                effects.append([self._offset_of(row, offset)] * len(effects[0]))
        except Unhandled, KeyError, UnicodeEncodeError, OverflowError:
            return None
        if surprises:
            warn_of_surprises(Counter(sorted(surprises)))
        return list(effects[0] if len(effects) == 1 else map(sum, zip(*effects, strict=True)))

    def _offset_of(self, row: Row, given: Any) -> float:
        if given is None and self._offset["column"] is None:
            raise Unhandled
        value = row[self._offset["column"]] if given is None else as_vector(given, 1)[0]
        if type(value) not in NUMBER_TYPES or isnan(value):
            raise Unhandled
        return as_number(value)

    def probabilities(self, row: Any, offset: Any = None) -> list[float] | None:
        """One for each class."""
        margins = self.margins(row, offset)
        if margins is None:
            return None
        if len(margins) == 1:
            odds = exp(-abs(margins[0]))
            likely = 1 / (1 + odds)
            return [likely, odds * likely] if margins[0] < 0 else [odds * likely, likely]
        top = max(margins)
        each = [exp(margin - top) for margin in margins]
        total = sum(each)
        return [odds / total for odds in each]
