"""Choose the terms that are worth a place in a plot or a table."""

from dataclasses import dataclass

import numpy as np

from logitmill.encoding.classes import find_label
from logitmill.errors import Error
from logitmill.kernels.columns import Array
from logitmill.model.parts import Model
from logitmill.summary.table import Summary


@dataclass(frozen=True)
class Term:
    """A row of the summary's table. What the model has no errors for is None."""

    name: str
    owner: str | None  # The class, for softmax.
    unit: float  # A typical step in the term.
    estimate: float
    std_error: float | None
    p_value: float | None
    lower: float | None
    upper: float | None


def units(model: Model) -> Array:
    """For each term: 1 if it is only ever 0 or 1, and otherwise its standard deviation."""
    mean, variance, lowest, highest = model.encoding.statistics[:, model.encoding.term_slots]
    is_indicator = (lowest >= 0) & (highest <= 1) & np.isclose(variance, mean * (1 - mean), 1e-6, 1e-15)
    return np.where(is_indicator, 1.0, np.sqrt(variance))


def strongest(model: Model, coef: Array, most: int) -> tuple[Array, Array]:
    """The outputs and terms of the `most` coefficients, [outputs, slots], that move the margin most."""
    if most < 1:
        raise Error(f"most must be 1 or more, not {most!r}.")
    slots = model.encoding.term_slots
    effects = np.abs(coef[:, slots]) * np.sqrt(model.encoding.statistics[1, slots])
    outputs, terms = np.unravel_index(np.argsort(-effects, axis=None, kind="stable")[:most], effects.shape)
    return outputs, terms


def leading_terms(model: Model, most: int, label: object = None, intercept: bool = False) -> list[Term]:
    """The strongest first, after any intercepts. `label` picks one class of a softmax model."""
    table, steps, classes = Summary(model).table, units(model), model.classes
    owners = np.arange(classes.outputs)
    if label is not None and classes.outputs > 1:
        owners = np.array([classes.values.index(find_label(label, classes.values, "label"))])
    outputs, terms = strongest(model, model.coef[owners], most)
    first_term = int(model.encoding.centred)
    size = first_term + len(steps)
    places = [(k * size, 1.0) for k in owners if intercept and first_term]
    places += [(owners[k] * size + first_term + j, float(steps[j])) for k, j in zip(outputs, terms, strict=True)]
    rows = [(table.slice(place, 1).to_pylist()[0], unit) for place, unit in places]
    numbers = ("estimate", "std_error", "p_value", "lower", "upper")
    return [Term(row["term"], row.get("class"), unit, *(row[name] for name in numbers)) for row, unit in rows]
