"""The data of one fit: opened, surveyed and encoded, and ready to answer the solvers' questions."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from logitmill.cluster.connection import dataset_on
from logitmill.encoding.batch import Binder
from logitmill.encoding.blocks import Category
from logitmill.encoding.recipe import Recipe, Roles, choose_inputs, needed_columns
from logitmill.encoding.rows import Rows
from logitmill.encoding.woven import woven
from logitmill.engine import budget
from logitmill.engine.budget import Needs
from logitmill.engine.ceiling import Ceiling
from logitmill.engine.dataset import Dataset
from logitmill.engine.folds import Fold, Held
from logitmill.engine.journal import FolderJournal, Journal, digest
from logitmill.engine.machine import single_threaded_blas
from logitmill.engine.mixing import Mixer, window_bytes
from logitmill.engine.monitor import monitoring
from logitmill.errors import Error
from logitmill.kernels.columns import Array
from logitmill.objective.chains import ChainedEvaluation, Chains
from logitmill.objective.epoch import Epoch
from logitmill.objective.sums import NOTHING, Evaluation, Request, Sums
from logitmill.outputs import Path, check_writable
from logitmill.solvers.options import GD, SGD
from logitmill.sources.base import Source, Wanted
from logitmill.sources.blocks import new_block
from logitmill.sources.inputs import check_kinds, opened, preparer, swapped_dates, wanted_by
from logitmill.sources.memory import content_checksum
from logitmill.sources.opening import is_matrix
from logitmill.sources.shelves import Price
from logitmill.training.head_start import Guess
from logitmill.training.learning import (
    LEARNED_TYPES,
    Earlier,
    Learned,
    expected_passes,
    learn,
    sample_size,
    tile_bytes,
)
from logitmill.training.settings import Settings

_PASSES_TO_WEAVE = 12  # By then the copy has paid for itself.
_BYTES_TO_WEAVE = 16 << 20  # Less stays in the processor's cache.
_BYTES_TO_SHELVE = 256 << 20  # Less is decoded into memory that the allocators have at hand.


@dataclass
class Session:
    settings: Settings
    recipe: Recipe
    data: Dataset
    journal: Journal
    learned: Learned
    binder: Binder
    began: float
    members: Array = field(default_factory=lambda: NOTHING)  # [splits, folds], in cross-validation.
    chains: Chains | None = None

    @cached_property
    def sample(self) -> Held:
        return self.held(self.learned.sample)

    @cached_property
    def _mixer(self) -> Mixer:
        batches = self.sample.batches
        return Mixer(self.data, sum(batch.nbytes for batch in batches) / self.sample.rows, self.journal)

    def held(self, pieces: Sequence[Rows]) -> Held:
        return Held([self.binder(piece) for piece in pieces], self.data.plan.threads)

    def split(self, folds: Callable[[Rows], Array], members: Array) -> None:
        """Give each row a fold. This must come before the first question."""
        self.binder = self.data.binder = Binder(self.binder.encoding, self.binder.classes, self.recipe.roles, folds)
        self.members = members

    def _with_tables(self, needs: Needs, limit: int) -> Needs:
        """Add what every pass holds: the sample, the level tables, and each thread's tile and labels."""
        encoding, data = self.learned.encoding, self.data
        table_sizes = [block.table_bytes for block in encoding.blocks if isinstance(block, Category)]
        tables = sum(table_sizes) + 48 * encoding.n_slots
        sample = sum(piece.nbytes for piece in self.learned.sample) * 1.25
        if limit > data.limit:  # A refusal is looking for a limit that would do, and these two grow with it.
            if self.settings.checkpoint is None:  # Otherwise the next run takes this sample from the record.
                sample *= 1.02 * sample_size(self.recipe, data, limit) / sample_size(self.recipe, data, data.limit)
            tables += 3 * (window_bytes(limit) - window_bytes(data.limit)) * isinstance(self.settings.solver, SGD)
        tile = tile_bytes(encoding.n_dense, len(table_sizes), self.learned.classes.outputs)
        return needs + Needs(tables + int(sample), tile + 16 * data.batch_rows_within(limit))

    def fits(self, needs: Needs) -> bool:
        return self.data.fits(self._with_tables(needs, self.data.limit))

    def reserve(self, needs: Needs, purpose: str) -> None:
        self.data.reserve(lambda limit: self._with_tables(needs, limit), purpose)

    def resumed(self) -> Array | None:
        """Where to start, if the checkpoint's records cannot be replayed but it knows how far the fit had got."""
        coef, encoding = self.journal.start, self.learned.encoding
        if coef is None or coef.shape != (self.learned.classes.outputs, encoding.n_slots):
            return None
        return encoding.to_centred(coef)

    def reached(self, coef: Array) -> None:
        """Note a solver's step in the checkpoint."""
        self.journal.note_progress(lambda: self.learned.encoding.to_own_units(coef))

    def fold[S](self, fold: Fold[S], question: Callable[[], list[Any]]) -> S:
        """One pass, or its result from the checkpoint. That must be made of arrays, lists and tuples."""
        return self.journal.remember(lambda: [type(fold).__name__, *question()], lambda: self.data.fold(fold))

    def answer(self, questions: list[Any], gradient: bool = True) -> list[Any]:
        if isinstance(epoch := questions[0], Epoch):
            mixer = self._mixer  # It settles its choices in the journal, whether or not this epoch is on record.
            return [self.journal.remember(epoch.key, lambda: epoch.run(mixer))]
        if isinstance(own := questions[0], Evaluation):
            return [self.fold(own, own.key)]
        evaluation: Evaluation | ChainedEvaluation
        if self.chains and gradient and not any(each.hessian for each in questions):
            evaluation = ChainedEvaluation(self.chains, questions, self.learned.encoding.frame, self.members)
        else:
            evaluation = Evaluation(questions, self.learned.encoding.frame, self.members, gradient)
        return evaluation.answers(self.fold(evaluation, lambda: [part for each in questions for part in each.key()]))

    def answer_from(self, held: Held, requests: list[Request]) -> list[Sums]:
        evaluation = Evaluation(requests, self.learned.encoding.frame, self.members)
        return evaluation.answers(held.fold(evaluation))


def _is_worth_weaving(data: Dataset, settings: Settings) -> bool:
    """The user's own memory is not copied."""
    is_long = isinstance(settings.solver, GD) and data.expected_passes > _PASSES_TO_WEAVE
    return is_long and not data.source.is_resident and data.rows * data.source.row_bytes > _BYTES_TO_WEAVE


def _journal(settings: Settings, source: Source, roles: Roles, expression: Any, extra: dict[str, str]) -> Journal:
    if settings.checkpoint is None:
        return Journal()
    data = {repr(part[0]): digest(part) for part in source.fingerprint()}
    named = {}
    for role, given in vars(roles).items():
        if given is None or isinstance(given, str):
            named[role] = repr(given)
        else:
            data[roles.title(role)] = digest([content_checksum(given)])
    named["filter"] = "None" if expression is None else f"{expression} ({digest(expression.__reduce__()[1][0].hex())})"
    return FolderJournal(settings.checkpoint, data, settings.identity() | named | extra)


@contextmanager
def training(
    settings: Settings,
    X: Any,
    roles: Roles,
    expression: Any = None,
    earlier: Earlier | None = None,
    identity: dict[str, str] | None = None,
    output: Path | None = None,
    guess: Callable[[Session], Guess | None] | None = None,
) -> Iterator[Session]:
    """`identity` adds to the settings that a checkpoint must share. `output` is checked against the inputs.

    `guess` fits the sample of a session that has seen only some rows, for a head start.
    """
    began, features, limit = time.perf_counter(), settings.features, settings.memory_limit
    ceiling = Ceiling(limit)
    known = None if earlier is None or earlier.encoding is None else earlier.encoding.recipe(roles)
    text = {*features.categorical, *features.hashed_columns, *features.reference}
    named = {
        *(features.columns or ()),
        *features.exclude,
        *features.crossed,
        *features.bins,
        *text,
        *roles.columns,
    }
    if known is None or earlier is None:
        wanted = Wanted(lambda names, where: needed_columns(names, features, roles, where), named, text)
    else:
        wanted = wanted_by(known, classes=earlier.classes)
    with ExitStack() as stack:
        monitor = stack.enter_context(monitoring(settings.progress))
        stack.enter_context(single_threaded_blas())
        wanted = wanted.within(limit, settings.n_jobs, expression, settings.client)
        source = stack.enter_context(opened(X, wanted, roles))
        if not source.rows:
            raise Error(f"There are no rows to fit in {source.name}.")
        recipe = known or Recipe(
            choose_inputs(source.picked_schema, features, roles, source.vector_length), roles, features.missing
        )
        check_kinds(recipe, source)
        if output is not None:
            check_writable(output, source.paths)
        journal = stack.enter_context(closing(_journal(settings, source, roles, expression, identity or {})))
        batch_rows = journal.settle("batch rows", chosen := budget.batch_rows(source, recipe.has_levels, limit))

        def rows_within(other: int) -> int:
            return batch_rows if batch_rows != chosen else budget.batch_rows(source, recipe.has_levels, other)

        trained = None if earlier is None or is_matrix(X) else earlier.column_types
        prepare = preparer(recipe, source, expression, swapped_dates(recipe, source, trained) if trained else {})
        data = dataset_on(settings.client)(source, rows_within, prepare, ceiling, settings.n_jobs, monitor)
        stack.enter_context(closing(data))
        data.expected_passes = expected_passes(recipe, data, settings)
        if source.rows * source.row_bytes > _BYTES_TO_SHELVE:
            data.in_place = frozenset(given.name for given in recipe.inputs if given.kind == "number")
            data.price = Price() if settings.solver is None and not source.is_remote else None

        def guess_from(preview: Learned) -> Guess | None:
            assert guess is not None
            binder = Binder(preview.encoding, preview.classes, roles)
            return guess(Session(settings, recipe, data, Journal(), preview, binder, began))

        survey = partial(learn, recipe, data, settings, earlier, guess and guess_from)
        learned = journal.remember(lambda: ["survey"], survey, LEARNED_TYPES)
        binder = data.binder = Binder(learned.encoding, learned.classes, roles)
        if _is_worth_weaving(data, settings):
            data.weaver = partial(woven, frame=learned.encoding.frame, new_block=new_block)
        yield Session(settings, recipe, data, journal, learned, binder, began)
