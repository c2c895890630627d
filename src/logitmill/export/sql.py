"""A model as one SQL expression.

The probability of class k is 1 / (1 + sum over the other classes j of exp(m_j - m_k)). Each difference of
margins is itself a linear model, so nothing is needed twice and there is no subquery.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from logitmill.encoding.classes import find_label
from logitmill.encoding.features import LARGEST_VALUE
from logitmill.errors import Error, listed
from logitmill.export.description import Json, describe, refusal
from logitmill.export.dialects import Dialect, chained, find_dialect
from logitmill.export.levels import Value, level_columns, level_values
from logitmill.model.parts import Model

Contrast = Callable[[list[float]], float]  # From a coefficient for each output, to its part in m_j - m_k.

_WIDEST_GAP = 700  # exp of it, summed over every class, neither overflows nor underflows: PostgreSQL would raise.


def to_sql(model: Model, dialect: str = "duckdb", label: Any = None) -> str:
    """The probability of `label`. It is NULL for a row that `predict_proba` would refuse."""
    writer, classes = _Writer(describe(model), find_dialect(dialect)), model.classes.values
    writer.check()
    if label is None and len(classes) > 2:
        raise Error(f"One SQL expression gives one class's probability. Choose its label from {listed(classes)}.")
    own = 1 if label is None else classes.index(find_label(label, classes, "label"))
    gaps = [writer.margin(partial(_contrast, other, own)) for other in range(len(classes)) if other != own]
    odds = [f"exp({writer.dialect.clamped(gap, _WIDEST_GAP)})" for gap in gaps]
    probability = f"1 / (1 + {chained(' + ', odds)})"
    guards = "".join(f"\nWHEN {condition} THEN NULL" for condition in dict.fromkeys(writer.faults()))
    return f"CASE{guards}\nELSE {probability}\nEND" if guards else f"({probability})"


def _contrast(other: int, own: int, coef: list[float]) -> float:
    if len(coef) == 1:  # A binary model's first class has the margin 0.
        return (other - own) * coef[0]
    return coef[other] - coef[own]


def _case(subject: str, branches: list[tuple[str, str]], otherwise: str) -> str:
    """With no subject, the branches hold conditions."""
    if not branches:
        return otherwise
    whens = " ".join(f"WHEN {test} THEN {result}" for test, result in branches)
    return " ".join(filter(None, ["CASE", subject, whens, "ELSE", otherwise, "END"]))


def _number_columns(feature: Json) -> list[str]:
    if feature["kind"] == "category":
        return []
    return list(feature["columns"][1:] if feature["kind"] == "slope" else feature["columns"])


@dataclass(frozen=True)
class _Writer:
    described: Json
    dialect: Dialect

    def check(self) -> None:
        title, columns = self.dialect.title, self.described["columns"]
        self.dialect.check_names(columns)
        for name, column in columns.items():
            if column["type"] == "sparse":
                raise refusal(title, name, "it holds sparse or Spark ML vectors. Export to ONNX or JSON")
            if column["type"] == "list" and not self.dialect.has_lists:
                raise refusal(title, name, "it holds lists. Give each position a column of its own")
        for feature in self.described["features"]:
            if feature["kind"] == "hashed":
                raise refusal(title, feature["name"], "it is hashed. Use min_count instead, or export to JSON")
        if self.described["offset"] == {"column": None}:
            raise refusal(title, "offset", "it was an array in training. Fit with the name of a column instead")

    def faults(self) -> Iterator[str]:
        """The conditions under which a row has no probability. Each is safe to test once those before it fail."""
        dialect, largest = self.dialect, self.dialect.double(LARGEST_VALUE)
        for name, column in self.described["columns"].items():
            if column["type"] == "list":
                yield f"{dialect.length(dialect.name(name))} <> {column['length']}"
        for feature in self.described["features"]:
            for name in _number_columns(feature):
                yield from self._column_faults(name, feature.get("position"), self.described["allows_missing"])
            if len(_number_columns(feature)) == 2:
                yield f"abs({self._value(feature)}) > {largest}"
        if self.described["offset"]:
            yield from self._column_faults(self.described["offset"]["column"], None, allows_missing=False)

    def _column_faults(self, name: str, position: int | None, allows_missing: bool) -> Iterator[str]:
        number = self._number(name, position)
        yield from self.dialect.mistyped(self.dialect.name(name), self._type(name))
        yield f"abs({number}) > {self.dialect.double(LARGEST_VALUE)}"
        if not allows_missing:
            yield f"{number} IS NULL"

    def margin(self, contrast: Contrast) -> str:
        effects = {"number": self._linear, "binned": self._binned, "category": self._category, "slope": self._slope}
        parts = [self.dialect.double(contrast(self.described["intercept"]))]
        parts += [effects[feature["kind"]](feature, contrast) for feature in self.described["features"]]
        if self.described["offset"] and (sign := contrast([1.0] * len(self.described["intercept"]))):
            parts.append(f"{self.dialect.double(sign)} * {self._number(self.described['offset']['column'])}")
        return chained("\n+ ", parts)

    def _type(self, name: str) -> str:
        return str(self.described["columns"][name]["type"])

    def _number(self, name: str, position: int | None = None) -> str:
        element = "" if position is None else f"[{position + 1}]"
        return self.dialect.as_number(self.dialect.name(name) + element, self._type(name))

    def _value(self, feature: Json) -> str:
        """A feature's number, or the product of its two."""
        numbers = [self._number(name, feature.get("position")) for name in _number_columns(feature)]
        return numbers[0] if len(numbers) == 1 else chained(" * ", [self.dialect.factor(each) for each in numbers])

    def _linear(self, feature: Json, contrast: Contrast) -> str:
        dialect, value = self.dialect, self._value(feature)
        centred = f"({value} - {dialect.exact(feature['centre'])})" if feature["centre"] else dialect.factor(value)
        coef, if_missing = (dialect.double(contrast(feature[key])) for key in ("coef", "if_missing"))
        return f"COALESCE({coef} * {centred}, {if_missing})"

    def _binned(self, feature: Json, contrast: Contrast) -> str:
        dialect, value = self.dialect, self._value(feature)
        tests = [f"{value} IS NULL", *(f"{value} <= {dialect.exact(edge)}" for edge in feature["edges"])]
        *effects, highest = (dialect.double(contrast(coef)) for coef in (feature["if_missing"], *feature["coef"]))
        return _case("", list(zip(tests, effects, strict=True)), highest)

    def _slope(self, feature: Json, contrast: Contrast) -> str:
        value = f"COALESCE({self._value(feature)}, {self.dialect.double(feature['mean'])})"
        return f"{self._category(feature, contrast)} * {self.dialect.factor(value)}"

    def _category(self, feature: Json, contrast: Contrast) -> str:
        levels = level_values(feature, self.described["columns"], self.dialect.title)
        if_unseen = contrast(feature["if_unseen"])
        effects = {
            level: self.dialect.double(effect)
            for level, effect in zip(levels, map(contrast, feature["coef"]), strict=True)
            if effect != if_unseen and self._can_occur(level)
        }
        return self._lookup(level_columns(feature), effects, self.dialect.double(if_unseen))

    def _can_occur(self, level: tuple[Value, ...]) -> bool:
        return self.dialect.holds_nul or not any(isinstance(part, str) and "\0" in part for part in level)

    def _lookup(self, names: list[str], effects: dict[tuple[Value, ...], str], otherwise: str) -> str:
        """A CASE on the first column, whose branches look the other column up if there is one."""
        if not names:
            return effects[()]
        by_first: dict[Value, dict[tuple[Value, ...], str]] = defaultdict(dict)
        for level, effect in effects.items():
            by_first[level[0]][level[1:]] = effect
        results = {value: self._lookup(names[1:], rest, otherwise) for value, rest in by_first.items()}
        subject, if_null = self._level(names[0]), results.pop(None, None)
        present = _case(subject, [(self._constant(value), result) for value, result in results.items()], otherwise)
        return present if if_null is None else _case("", [(f"{subject} IS NULL", if_null)], present)

    def _level(self, name: str) -> str:
        column, kind = self.dialect.name(name), self._type(name)
        if kind in ("binary", "integer"):  # As doubles, large whole numbers would run together.
            return column
        return self.dialect.as_text(column) if kind == "text" else self._number(name)

    def _constant(self, value: Value) -> str:
        if isinstance(value, str):
            return self.dialect.text(value)
        if isinstance(value, bytes):
            return self.dialect.binary(value)
        return self.dialect.exact(value) if isinstance(value, float) else str(value)
