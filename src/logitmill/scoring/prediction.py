"""Apply a model to data: a stream of batches, each encoded as in training."""

import threading
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from logitmill.cluster.connection import dataset_on
from logitmill.encoding.batch import Batch, Binder
from logitmill.encoding.blocks import Category, Numbers
from logitmill.encoding.classes import Classes
from logitmill.encoding.extract import checked_moments
from logitmill.encoding.layout import Encoding
from logitmill.encoding.recipe import MATRIX, Input, Recipe, Roles
from logitmill.encoding.rows import Chunk, Rows
from logitmill.engine import budget
from logitmill.engine.budget import Needs
from logitmill.engine.ceiling import Ceiling
from logitmill.engine.dataset import SCAN_DEPTH, Dataset
from logitmill.engine.monitor import monitoring
from logitmill.errors import Error, warn
from logitmill.kernels.columns import Array
from logitmill.kernels.moments import GAPS
from logitmill.kernels.tiles import PITCH
from logitmill.model.parts import Model
from logitmill.objective.sums import NOTHING, row_values
from logitmill.sources.inputs import check_kinds, keeping_dates_apart, opened, preparer, wanted_by
from logitmill.sources.memory import as_matrix
from logitmill.sources.opening import is_matrix

T = TypeVar("T")

_ORDINARY_PROBABILITY = 1e-100  # Far above where the kernel's exp stops falling.
_ORDINARY_MARGIN = 1e6


@dataclass(frozen=True)
class Resources:
    limit: int
    threads: int
    progress: bool | None = False
    client: Any = None


@dataclass(frozen=True)
class Encoded:
    """A batch, with what the caller may want beside it."""

    batch: Batch
    start: int  # The first row's number in the source.
    kept: dict[str, Any]  # The columns that were asked for, as the source has them.
    surprises: Counter[tuple[str, str]]  # Rows with "unseen" levels or "missing" numbers, by column.
    left_out: tuple[int, ...]
    values: Array  # The margins or probabilities, if the encoder has a `Scoring`.

    def __len__(self) -> int:
        return len(self.batch)

    @property
    def nbytes(self) -> int:
        return self.batch.nbytes


@dataclass(frozen=True)
class Scoring:
    """What to work out for each row: margins, [outputs, rows], or probabilities, [classes, rows]."""

    coef: Array
    probabilities: bool
    needs_slots: bool = False  # Whether the caller reads the batch too, by the model's slots.

    def of(self, batch: Batch, encoding: Encoding) -> Array:
        return row_values(batch, encoding.frame, self.coef, self.probabilities)

    def is_ordinary(self, values: Array) -> bool:
        """False if any margin was NaN or infinite, and perhaps if one was merely huge."""
        if self.probabilities:
            return bool(values.min() > _ORDINARY_PROBABILITY)
        return bool(-_ORDINARY_MARGIN < values.min() <= values.max() < _ORDINARY_MARGIN)


@dataclass(frozen=True)
class Encoder:
    """From a chunk of data that no survey has seen, to a batch."""

    recipe: Recipe
    prepare: Callable[[Chunk], Rows]
    binder: Binder
    keep: Sequence[str] = ()
    scoring: Scoring | None = None

    def __call__(self, chunk: Chunk) -> Encoded | Rows:
        """Empty rows, if none is left."""
        if not len(rows := self.prepare(chunk)):
            return rows
        batch, moments, values = self._unchecked(rows) or self._checked(rows, chunk)
        kept = {name: chunk.columns[name] for name in self.keep}
        return Encoded(
            batch, int(rows.positions[0]), kept, self._surprises(rows, batch, moments), rows.left_out, values
        )

    def _checked(self, rows: Rows, chunk: Chunk) -> tuple[Batch, Array, Array]:
        moments = checked_moments(self.recipe, rows, chunk.locate)
        batch = self.binder(rows, moments)
        return batch, moments, self.scoring.of(batch, self.binder.encoding) if self.scoring else NOTHING

    def _unchecked(self, rows: Rows) -> tuple[Batch, Array, Array] | None:
        """Checking the numbers costs as much as scoring them, and any that would spoil a margin shows in it."""
        encoding = self.binder.encoding
        if self.scoring is None or rows.values or encoding.has_gaps:
            return None
        values = self.scoring.of(batch := self.binder(rows), encoding)
        return (batch, encoding.number_moments, values) if self.scoring.is_ordinary(values) else None

    def _surprises(self, rows: Rows, batch: Batch, moments: Array) -> Counter[tuple[str, str]]:
        encoding, found = self.binder.encoding, Counter[tuple[str, str]]()
        if moments[:, GAPS].any():
            others = [block for block in encoding.blocks if block.input.name in rows.values]
            trained = np.concatenate([encoding.number_moments, *(block.moments for block in others)])  # type: ignore[union-attr]
            names = [*self.recipe.number_names, *rows.values]
            for j in np.flatnonzero((moments[:, GAPS] > 0) & (trained[:, GAPS] == 0)):
                found["missing", names[j]] = int(moments[j, GAPS])
        places = {block.input.name: place for place, block in enumerate(encoding.sections[1])}
        for block in encoding.blocks:
            if isinstance(block, Category):
                name = block.input.name
                if name in places:
                    count = batch.rows_in(places[name], encoding.spans[name].stop - 1)
                else:
                    count = int(np.count_nonzero(block.encode(rows) == block.size - 1))
                if count:
                    found["unseen", name] = count
        return found


def warn_of_surprises(found: Counter[tuple[str, str]]) -> None:
    """One warning of each kind, with counts."""
    wording = {
        "unseen": "Some levels were not seen in training, so they have no effect of their own",
        "missing": "Some numbers are missing in columns that were complete in training, so they count as the mean",
    }
    for kind, text in wording.items():
        counts = [f"{name!r} in {count:,} rows" for (own, name), count in found.items() if own == kind]
        if counts:
            warn(f"{text}: {', '.join(counts[:20])}{' and more' * (len(counts) > 20)}.")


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
        binder = Binder(encoding, classes, roles, keeps_codes=scoring is not None and not scoring.needs_slots)
        prepare: Callable[[Chunk], Rows] = preparer(recipe, source, expression)
        if column_types is not None and not is_matrix(X):  # An array can only give dates as days.
            prepare = keeping_dates_apart(prepare, recipe, source, column_types)
        encoder = Encoder(recipe, prepare, binder, keep, scoring)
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
        yield data


def applying(
    model: Model, X: Any, roles: Roles, resources: Resources, needs: Callable[[int], Needs], **options: Any
) -> AbstractContextManager[Dataset]:
    """`encoded` for a fitted model. Class weights belong to training, so they are left out."""
    classes = replace(model.classes, factors=np.ones_like(model.classes.factors))
    roles, types = with_offset(model, roles), model.record.column_types
    return encoded(model.encoding, classes, X, roles, resources, needs, column_types=types, **options)


def scan(data: Dataset, function: Callable[[Encoded], T]) -> Generator[T, None, None]:
    """`function` of each batch in order, and afterwards the warnings about all of them."""
    surprises, lock = Counter[tuple[str, str]](), threading.Lock()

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
    """Class numbers from probabilities, [classes, rows]."""
    return np.asarray(values[1] > threshold).view(np.int8) if len(values) == 2 else values.argmax(axis=0)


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
