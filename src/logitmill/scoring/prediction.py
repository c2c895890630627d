"""Apply a model to data: a stream of batches, each encoded as in training."""

import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from logitmill.cluster.connection import dataset_on
from logitmill.encoding.batch import Binder
from logitmill.encoding.blocks import Category, Numbers
from logitmill.encoding.classes import Classes
from logitmill.encoding.layout import Encoding
from logitmill.encoding.recipe import MATRIX, Input, Recipe, Roles
from logitmill.encoding.rows import Rows
from logitmill.engine import budget
from logitmill.engine.budget import Needs
from logitmill.engine.ceiling import Ceiling
from logitmill.engine.dataset import SCAN_DEPTH, Dataset
from logitmill.engine.monitor import monitoring
from logitmill.errors import Error, warn
from logitmill.kernels.columns import Array
from logitmill.kernels.tiles import PITCH
from logitmill.model.parts import Model
from logitmill.scoring.bands import band_encoder
from logitmill.scoring.encoder import Encoded, Encoder, Scoring, Surprises, warn_of_surprises
from logitmill.sources.inputs import check_kinds, opened, preparer, swapped_dates, wanted_by
from logitmill.sources.memory import as_matrix
from logitmill.sources.opening import is_matrix


@dataclass(frozen=True)
class Resources:
    limit: int
    threads: int
    progress: bool | None = False
    client: Any = None


def with_offset(model: Model, roles: Roles) -> Roles:
    """A model that was fitted with an offset means nothing without one."""
    if roles.offset is not None or "offset" not in model.record.roles:
        return roles
    if model.record.roles["offset"] is None:
        raise Error("This model was fitted with an array of offsets, so it needs offset= here too.")
    return replace(roles, offset=model.record.roles["offset"])


def by_position(encoding: Encoding, X: Any) -> tuple[Any, Recipe | None]:
    """Data without names must have the model's columns in order, and so must data for a model without them."""
    inputs = [block.input for block in encoding.blocks]
    is_nameless = [given.name for given in inputs] == [MATRIX]
    if not is_matrix(X):
        if not is_nameless:
            return X, None
        if hasattr(X, "to_numpy") and not {str(name) for name in X.columns} >= set(inputs[0].position_names()):
            warn("The model was fitted without column names, so these columns are taken in order.")
            return by_position(encoding, X.to_numpy())
        if inputs[0].kind == "sparse":
            raise Error("The model was fitted on a sparse matrix, so it needs a matrix here too.")
        return X, Recipe(tuple(Input(name, "number", (name,)) for name in inputs[0].position_names()), Roles())
    X, width = as_matrix(X), sum(given.size if given.kind in ("vector", "sparse") else 1 for given in inputs)
    is_numbered = all(name[:1] == "x" and name[1:].isdigit() for given in inputs for name in given.columns)
    is_plain = all(isinstance(block, Numbers) and len(block.input.columns) == 1 for block in encoding.blocks)
    if not (is_nameless or (is_plain and width == X.shape[1])) and is_numbered:
        return X, None
    if not (is_nameless or is_plain):
        raise Error("The model finds its columns by name, so it needs a table, a frame or files, not an array.")
    if width != X.shape[1]:
        raise Error(f"X has {X.shape[1]} features, but LogisticRegression is expecting {width} features as input.")
    return X, None if is_nameless else Recipe((Input(MATRIX, "vector", (MATRIX,), width),), Roles())


@contextmanager
def encoded(
    encoding: Encoding,
    classes: Classes,
    X: Any,
    roles: Roles,
    resources: Resources,
    needs: Callable[[int], Needs],
    expression: Any = None,
    keep: Sequence[str] = (),
    keeps: bool = False,
    scoring: Scoring | None = None,
    column_types: Mapping[str, str] | None = None,
) -> Iterator[Dataset]:
    """A dataset whose items are `Encoded`. `needs` is the caller's memory, given the rows in a batch."""
    ceiling = Ceiling(resources.limit)
    X, renamed = by_position(encoding, X)
    recipe = encoding.recipe(roles) if renamed is None else replace(renamed, roles=roles, missing=encoding.missing)
    wanted = wanted_by(recipe, keep, classes).within(resources.limit, resources.threads, expression, resources.client)
    with ExitStack() as stack:
        monitor = stack.enter_context(monitoring(resources.progress))
        source = stack.enter_context(opened(X, wanted, roles))
        check_kinds(recipe, source)
        # An array can only give dates as days.
        swapped = {} if column_types is None or is_matrix(X) else swapped_dates(recipe, source, column_types)

        def encoder_of(part: Encoding, scoring: Scoring | None) -> Encoder:
            own = recipe if part is encoding else part.recipe(roles)
            binder = Binder(part, classes, roles, keeps_codes=scoring is not None and not scoring.needs_slots)
            return Encoder(own, preparer(own, source, expression, swapped), binder, keep, scoring)

        encoder = encoder_of(encoding, scoring)
        tables = [block.table_bytes for block in encoding.blocks if isinstance(block, Category)]
        per_row = max(needs(1).per_thread - needs(0).per_thread, 0)

        def batch_rows(limit: int) -> int:
            return min(
                budget.batch_rows(source, bool(tables), limit),
                max(limit // 8 // (per_row + 1) >> 10 << 10, 1024),
            )

        data = dataset_on(resources.client)(source, batch_rows, encoder, ceiling, resources.threads, monitor, keeps)
        stack.enter_context(closing(data))
        tile = PITCH * (8 * encoding.n_dense + 32 * classes.outputs)
        own = Needs(sum(tables), tile)

        def all_needs(limit: int) -> Needs:
            rows = data.batch_rows_within(limit)
            return own + needs(rows) + Needs(0, rows * (16 + 4 * len(tables)))

        data.reserve(all_needs, f"reading {source.name}")
        if scoring and not scoring.needs_slots and roles.label is None and expression is None and renamed is None:
            data.bands = band_encoder(encoder, data, swapped, encoder_of)
        yield data


def applying(
    model: Model, X: Any, roles: Roles, resources: Resources, needs: Callable[[int], Needs], **options: Any
) -> AbstractContextManager[Dataset]:
    """`encoded` for a fitted model. Class weights belong to training, so they are left out."""
    classes = replace(model.classes, factors=np.ones_like(model.classes.factors))
    roles, types = with_offset(model, roles), model.record.column_types
    return encoded(model.encoding, classes, X, roles, resources, needs, column_types=types, **options)


def scan[T](data: Dataset, function: Callable[[Encoded], T]) -> Generator[T]:
    """`function` of each batch in order, and afterwards the warnings about all of them."""
    surprises, lock = Surprises(), threading.Lock()

    def apply(item: Encoded | Rows) -> list[T]:
        if isinstance(item, Rows):
            return []
        with lock:
            surprises.update(item.surprises)
        return [function(item)]

    with closing(data.scan(apply)) as results:
        yield from chain.from_iterable(results)
    warn_of_surprises(Counter(dict(sorted(surprises.items()))))


def decisions(values: Array, threshold: float) -> Array:
    """Class numbers from probabilities, [classes, rows]. Of two classes, the first may be left out."""
    return np.asarray(values[-1] > threshold).view(np.int8) if len(values) <= 2 else values.argmax(axis=0)


def predict_rows(
    model: Model,
    X: Any,
    offset: Any,
    resources: Resources,
    probabilities: bool,
    finish: Callable[[Array], Array],
) -> Array:
    """`finish` turns a batch's margins or probabilities, [outputs, rows], into its part of the result."""
    row_bytes = 8 * (SCAN_DEPTH + 2) * len(model.classes.values)
    roles, scoring = Roles(offset=offset), Scoring(model.coef, probabilities)
    with applying(model, X, roles, resources, lambda rows: Needs(0, row_bytes * rows), scoring=scoring) as data:
        empty = finish(np.empty((len(model.classes.values) if probabilities else model.classes.outputs, 0)))
        out = np.empty((data.rows, *empty.shape[1:]), empty.dtype)

        def write(item: Encoded) -> int:
            part, place = finish(item.values), out[item.start : item.start + len(item)]
            if part.shape[1:] == (2,):  # NumPy would copy two values at a time.
                place[:, 0], place[:, 1] = part.T
            else:
                place[:] = part
            return place.nbytes

        with closing(scan(data, write)) as sizes:
            for size in sizes:
                data.ceiling.exempt(size)
    return out
