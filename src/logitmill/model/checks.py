"""Check a model that came from a file. Kernels trust their arguments, so its parts must agree before any is used."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from logitmill.encoding.blocks import Bins, Block, Buckets, Category, Levels, Numbers, Slopes, SparseNumbers
from logitmill.encoding.classes import Classes
from logitmill.encoding.layout import BLOCK_TYPES, Encoding
from logitmill.encoding.levels import CROSS, POOLED
from logitmill.encoding.recipe import Roles
from logitmill.kernels.columns import Array
from logitmill.kernels.moments import GAPS
from logitmill.model.parts import Model
from logitmill.training.settings import NO_EFFECT_ON_RESULT, Settings

_MOMENTS = 6
_COLUMN_COUNTS = {"number": (1, 2), "category": (1, 2), "hashed": (1, 2), "slope": (2,)}
_annotations: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} cannot be right")


def _conforms(value: Any, kind: Any) -> bool:
    """Whether a value is of an annotated type, all the way down."""
    origin, arguments = typing.get_origin(kind) or kind, typing.get_args(kind)
    if kind is Any:
        return True
    if kind == Array:
        return isinstance(value, np.ndarray) and value.dtype.isnative
    if origin in (typing.Union, types.UnionType):
        return any(_conforms(value, each) for each in arguments)
    if origin is Literal:
        return isinstance(value, str) and value in arguments
    if origin in (int, float):
        return _is_int64(value) or (origin is float and isinstance(value, float))
    if not isinstance(value, origin):
        return False
    if origin in (dict, Mapping):
        return all(_conforms(key, arguments[0]) and _conforms(item, arguments[1]) for key, item in value.items())
    if origin in (list, tuple, Sequence):
        return all(_conforms(item, arguments[0]) for item in value)
    if dataclasses.is_dataclass(value):
        for name, own in _annotations(type(value)).items():
            _require(_conforms(getattr(value, name), own), f"the type of {type(value).__name__}.{name}")
    return True


def _is_int64(value: Any) -> bool:
    return isinstance(value, int) and abs(value) < 1 << 63


def _require_array(array: Array, shape: tuple[int, ...], what: str, dtype: type = np.float64) -> None:
    _require(array.shape == shape and array.dtype == dtype, f"the shape or type of {what}")


def _level_count(block: Levels) -> int:
    if isinstance(block, Bins):
        _require_array(block.edges, (block.edges.size,), "a bin's edges")
        return len(block.edges) + 1 + bool(block.moments[0, GAPS])
    if isinstance(block, Buckets):
        return block.input.size
    assert isinstance(block, Category)
    pooled, keys = block.pooled_weights, block.keys
    _require(keys.is_consistent() and keys.offsets.flags.c_contiguous and pooled.size <= len(keys), "the levels")
    _require_array(pooled, (pooled.size,), "the pooled weights")
    if len(block.input.level_columns) == 2:
        _require(all(CROSS in key or key == POOLED for key in keys.to_list()), "the levels of a cross")
    return len(keys) - len(pooled) + bool(len(pooled))


def _check_block(block: Block) -> None:
    given, what = block.input, f"block {block.input.name!r}"
    _require(type(block) is BLOCK_TYPES[given.kind], f"the kind of {what}")
    _require(len(given.columns) in _COLUMN_COUNTS.get(given.kind, (1,)), f"the columns of {what}")
    _require(given.size == 1 if given.kind in ("number", "category", "slope") else given.size >= 0, what)
    if isinstance(block, Numbers | Bins | Slopes):
        _require_array(block.moments, (given.size if isinstance(block, Numbers) else 1, _MOMENTS), what)
        _require(np.isfinite(block.moments[:, GAPS]).all(), f"the gaps of {what}")
    if isinstance(block, SparseNumbers | Slopes):
        _require_array(block.sums, (3, len(block.keys) if isinstance(block, Slopes) else given.size), what)
    if isinstance(block, Levels):
        count, references = _level_count(block), block.references
        _require_array(block.weights, (count,), what)
        _require_array(references, (references.size,), what, np.int64)
        _require(count and ((references >= 0) & (references < count)).all(), f"the levels of {what}")


def _check_encoding(encoding: Encoding) -> None:
    for block in encoding.blocks:
        _check_block(block)
    _require(len(encoding.spans) == len(encoding.blocks), "the names of the blocks")
    _require(0 < encoding.weight < np.inf and encoding.missing in ("mean", "drop", "error"), "the encoding")
    for array in (encoding.centres, encoding.widths):
        _require_array(array, (len(encoding.number_moments),), "the centres")
    with np.errstate(all="ignore"):
        _require(np.isfinite(encoding.frame).all() and np.isfinite(encoding.statistics[0]).all(), "the means")


def _check_classes(classes: Classes) -> None:
    values = classes.values
    is_plain = all(isinstance(value, int | float | str) for value in values)
    _require(is_plain and len(set(values)) == len(values) >= 2, "the classes")
    _require(all(-(1 << 63) <= value < 1 << 64 for value in values if isinstance(value, int)), "the classes")
    _require_array(classes.rows, (len(values),), "the classes' rows", np.int64)
    for array in (classes.weights, classes.factors):
        _require_array(array, (len(values),), "the classes' weights")


def _check_record(model: Model) -> None:
    record = model.record
    # These say where to write and what to connect to, which is not for a file to decide.
    running: dict[str, Any] = dict.fromkeys(NO_EFFECT_ON_RESULT) | {"warm_start": False, "memory_limit": 1}
    _require(Settings.checked(record.settings | running).parameters().keys() == record.settings.keys(), "the settings")
    _require("label" in record.roles and record.roles.keys() <= vars(Roles()).keys(), "the roles")
    _require(len(record.left_out) == 3, "the rows left out")
    _require(record.column_types.keys() >= set(model.encoding.recipe(Roles()).columns), "the columns' types")


def checked_model(model: Any) -> Model:
    """Raises ValueError, or whatever else a wrong part causes."""
    _require(_conforms(model, Model), "its content")
    _check_encoding(model.encoding)
    _check_classes(model.classes)
    _check_record(model)
    shape = model.classes.outputs, model.encoding.n_slots
    _require_array(model.coef, shape, "the coefficients")
    _require(np.isfinite(model.coef).all(), "the coefficients")
    _require_array(model.estimated, shape[1:], "the estimated slots", bool)
    if (path := model.path) is not None:
        count = path.alphas.size
        _require_array(path.alphas, (count,), "the alphas")
        _require_array(path.coef, (count, *shape), "the path")
        _require_array(path.scores, (count, path.scores.shape[-1]), "the path's scores")
        _require(0 <= path.best < count, "the best alpha")
    if (found := model.uncertainty) is not None:
        _require(found.is_consistent(*shape) and found.kind in ("model", "robust", "clustered"), "the errors")
        _require(
            found.slots.dtype == np.int64 and found.slots.ndim == 1 and found.unbounded.dtype == bool, "the errors"
        )
        for array in (found.covariance, found.effects, found.effect_errors):
            _require(array.dtype == np.float64, "the errors")
    _require(model.likelihood is None or model.likelihood.observations > 0, "the likelihood")
    checked: Model = dataclasses.replace(model, coef=np.ascontiguousarray(model.coef))
    return checked
