"""A model as an ONNX graph of standard operators, in double precision."""

import json
from functools import partial, reduce
from typing import Any

import numpy as np

from logitmill.encoding.features import LARGEST_VALUE
from logitmill.errors import Error
from logitmill.export.description import MATRIX_NAME, Json, describe, refusal
from logitmill.export.levels import Value, level_columns, level_values
from logitmill.export.onnx_graph import Graph
from logitmill.model.parts import Model

_FORM = "ONNX"


def to_onnx(model: Model) -> Any:
    """An `onnx.ModelProto`. Its outputs are NaN for a row that `predict_proba` would refuse."""
    return _Builder(describe(model)).build()


def _check(described: Json) -> None:
    if not described["columns"]:
        raise Error("ONNX cannot express a model that has no columns: nothing would tell it the number of rows.")
    for name in described["columns"]:
        if not name or "\0" in name:
            raise refusal(_FORM, name, "an input's name cannot be empty or hold NUL")
    for feature in described["features"]:
        if feature["kind"] == "hashed":
            raise refusal(_FORM, feature["name"], "it is hashed. Use min_count instead, or export to JSON")


def _missing_text(described: Json) -> str:
    """A string tensor has no null, so a text that is no level stands for it."""
    levels = (level for feature in described["features"] for level in feature.get("levels", ()))
    taken, text = {part for level in levels for part in level if isinstance(part, str)}, "<missing>"
    while text in taken:
        text = f"<{text}>"
    return text


def _as_text(name: str, value: Value) -> str:
    try:
        return value.decode() if isinstance(value, bytes) else str(value)
    except UnicodeDecodeError:
        raise refusal(_FORM, name, f"its level {value!r} is not UTF-8 text") from None


class _Builder:
    """Every effect has the shape [rows, outputs], and the margins are their sum."""

    def __init__(self, described: Json) -> None:
        _check(described)
        self._described, self._graph = described, Graph([*described["columns"], MATRIX_NAME])
        self._missing_text = _missing_text(described)
        self._zero, self._nan = self._graph.constant(0), self._graph.constant(np.nan)
        self._second_axis = self._graph.constant([1], np.int64)
        self._faults: list[str] = []  # [rows, 1]: NaN where a row has no probability, and otherwise 0.

    def build(self) -> Any:
        graph, described, classes = self._graph, self._described, self._described["classes"]
        kinds = {"binned": self._binned, "category": self._category, "slope": self._slope, "sparse": self._sparse}
        numbers = [feature for feature in described["features"] if feature["kind"] == "number"]
        effects = [self._linear(numbers)] if numbers else []
        effects += [kinds[feature["kind"]](feature) for feature in described["features"] if feature["kind"] in kinds]
        if described["offset"]:
            name = described["offset"]["column"] or graph.free_name("offset")
            effects.append(self._checked(self._column(name), allows_missing=False))
        margins = reduce(partial(graph.apply, "Add"), [*effects, *self._faults], graph.constant(described["intercept"]))
        each_class = graph.apply("Mul", margins, graph.constant([0, 1])) if len(classes) == 2 else margins
        graph.output("probabilities", graph.apply("Softmax", each_class, axis=1), len(classes))
        graph.output("margins", margins, len(described["intercept"]))
        return graph.to_model({"classes": json.dumps(classes), "missing_text": self._missing_text})

    def _column(self, name: str) -> str:
        """A column of numbers as [rows, 1], or of vectors as [rows, length]."""
        graph, column = self._graph, self._described["columns"].get(name, {})
        if "length" in column:
            return graph.input(name, np.float64, column["length"])
        return graph.apply("Unsqueeze", graph.input(name, np.float64), self._second_axis)

    def _checked(self, numbers: str, allows_missing: bool = True) -> str:
        graph = self._graph
        is_bad = graph.apply("Greater", graph.apply("Abs", numbers), graph.constant(LARGEST_VALUE))
        if not (allows_missing and self._described["allows_missing"]):
            is_bad = graph.apply("Or", is_bad, graph.apply("IsNaN", numbers))
        faults = graph.apply("Where", is_bad, self._nan, self._zero)
        self._faults.append(graph.apply("ReduceSum", faults, self._second_axis))
        return numbers

    def _number_matrix(self, features: list[Json]) -> str:
        graph = self._graph
        if self._described["matrix"]:
            return graph.input(MATRIX_NAME, np.float64, len(features))
        firsts = [feature for feature in features if not feature.get("position")]  # A vector comes in whole.
        return graph.apply("Concat", *(self._value(feature["columns"]) for feature in firsts), axis=1)

    def _value(self, names: list[str]) -> str:
        """A column, or the product of two. Those are checked first, or infinity times 0 would pass for a gap."""
        columns = list(map(self._column, names))
        return columns[0] if len(columns) == 1 else self._graph.apply("Mul", *map(self._checked, columns))

    def _linear(self, features: list[Json]) -> str:
        graph, numbers = self._graph, self._checked(self._number_matrix(features))
        centres, coef, if_missing = (
            graph.constant([feature[key] for feature in features]) for key in ("centre", "coef", "if_missing")
        )
        is_missing = graph.apply("IsNaN", numbers)
        centred = graph.apply("Where", is_missing, self._zero, graph.apply("Sub", numbers, centres))
        of_missing = graph.apply("MatMul", graph.cast(is_missing, np.float64), if_missing)
        return graph.apply("Add", graph.apply("MatMul", centred, coef), of_missing)

    def _sparse(self, feature: Json) -> str:
        numbers = self._checked(self._column(feature["columns"][0]), allows_missing=False)
        return self._graph.apply("MatMul", numbers, self._graph.constant(feature["coef"]))

    def _binned(self, feature: Json) -> str:
        """A binary search, so that memory does not grow with rows times bins."""
        graph, number = self._graph, self._checked(self._column(feature["columns"][0]))
        steps = [1 << bit for bit in reversed(range(len(feature["edges"]).bit_length()))]
        lower_edges = np.full(sum(steps) + 1, np.inf)
        lower_edges[1 : len(feature["edges"]) + 1] = feature["edges"]
        lower, code = graph.constant(lower_edges), graph.constant(0, np.int64)
        for step in steps:
            trial = graph.apply("Add", code, graph.constant(step, np.int64))
            code = graph.apply("Where", graph.apply("Less", graph.apply("Gather", lower, trial), number), trial, code)
        code = graph.apply("Where", graph.apply("IsNaN", number), graph.constant(len(feature["coef"]), np.int64), code)
        table = graph.constant([*feature["coef"], feature["if_missing"]])
        return graph.apply("Gather", table, graph.apply("Squeeze", code, self._second_axis))

    def _slope(self, feature: Json) -> str:
        graph, number = self._graph, self._checked(self._column(feature["columns"][1]))
        filled = graph.apply("Where", graph.apply("IsNaN", number), graph.constant(feature["mean"]), number)
        return graph.apply("Mul", self._category(feature), filled)

    def _category(self, feature: Json) -> str:
        graph, names = self._graph, level_columns(feature)
        levels = level_values(feature, self._described["columns"], _FORM)
        if len(names) == 1:
            code = self._find(names[0], [value for (value,) in levels])
        else:
            firsts, seconds = (_numbered([level[side] for level in levels]) for side in (0, 1))
            stride = len(seconds) + 1
            start = graph.apply("Mul", self._find(names[0], list(firsts)), graph.constant(stride, np.int64))
            cell = graph.apply("Add", start, self._find(names[1], list(seconds)))
            code = graph.find(cell, [firsts[first] * stride + seconds[second] for first, second in levels], np.int64)
        return graph.apply("Gather", graph.constant([*feature["coef"], feature["if_unseen"]]), code)

    def _find(self, name: str, values: list[Value]) -> str:
        """Levels are doubles, unless they are text or whole numbers that doubles would run together."""
        graph, is_text = self._graph, self._described["columns"][name]["type"] in ("text", "binary")
        if is_text or any(isinstance(value, int) and abs(value) >= 2**53 for value in values):
            texts = [self._missing_text if value is None else _as_text(name, value) for value in values]
            return graph.find(graph.input(name, object), texts, object)
        numbers = [np.nan if value is None else value for value in values]
        return graph.find(graph.input(name, np.float64), numbers, np.float64)


def _numbered(values: list[Value]) -> dict[Value, int]:
    return {value: number for number, value in enumerate(dict.fromkeys(values))}
