"""The first pass over the data, and what is learned from it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from logitmill.encoding.classes import Classes, learn_classes
from logitmill.encoding.features import MAX_TERMS
from logitmill.encoding.layout import ENCODING_TYPES, Encoding
from logitmill.encoding.learn import learn_encoding
from logitmill.encoding.levels import Coded, Keys
from logitmill.encoding.quantiles import Histogram
from logitmill.encoding.recipe import Recipe, holds_numbers
from logitmill.encoding.rows import Labels, Rows, Sparse
from logitmill.encoding.survey import GROUP, TIME, Findings, Survey
from logitmill.engine.budget import Needs, sample_rows
from logitmill.engine.dataset import Dataset
from logitmill.engine.mixing import window_bytes
from logitmill.engine.threads import side_by_side
from logitmill.errors import Error, quietly, warn
from logitmill.kernels.columns import Array
from logitmill.kernels.moments import GAPS
from logitmill.kernels.tiles import PITCH
from logitmill.objective.sums import Sums
from logitmill.solvers.options import SGD
from logitmill.sources.base import MIB
from logitmill.sources.types import width
from logitmill.training.head_start import Guess, HeadStart, SurveyWithGuess, preview_shards
from logitmill.training.leans import slot_leans
from logitmill.training.settings import Settings

_FLOAT32 = pa.float32().id
_ALL_IS_SAMPLE = 4096  # Rows.
_CHEAP_SAMPLE = 1 << 23  # Values.
_PREVIEW_SAMPLE = 1 / 3  # Of the real one.
_PREVIEW_ROWS_PER_TERM = 24
_MOST_PASSES_EXPECTED, _USUAL_TOL = 10, 2e-3
_LEVEL_BYTES = 150  # Beside copies of its text: a level's index entries, weight, and sorting.
_FIT_BYTES = 300  # The least that solving adds for each term.
_LEVELS_TO_COME = 2  # A guess at all the levels, as a multiple of those seen when a limit is refused.
_WORTH_A_THREAD = 4096  # Levels.
_ID_SHARE = 0.5  # A column with more levels than this for each row is taken to go on that way.


@dataclass(frozen=True)
class Learned:
    encoding: Encoding
    classes: Classes
    sample: list[Rows]
    rows: int
    weight: float  # Of these rows, with class weights.
    left_out: tuple[int, ...]  # Rows with no label, with no weight, and with a missing number.
    groups: Keys | None
    times: Histogram | None
    head_start: HeadStart | None = None
    leans: Array | None = None

    @property
    def sample_rows(self) -> int:
        return sum(map(len, self.sample))


LEARNED_TYPES = (*ENCODING_TYPES, Classes, Learned, Rows, Coded, Sparse, Labels, Histogram, HeadStart, Sums)


@dataclass(frozen=True)
class Earlier:
    """What `partial_fit` builds on."""

    labels: list[Any] | None
    encoding: Encoding | None = None
    classes: Classes | None = None
    column_types: dict[str, str] | None = None


def _sample_row_bytes(recipe: Recipe, data: Dataset) -> float:
    """The sample's numbers are one matrix, so narrow columns take more room there than in the source."""
    source = data.source
    if source.row_bytes >= 8 * recipe.dense_terms:
        return source.row_bytes + 20
    kinds = [source.schema[name] for given in recipe.inputs if given.is_dense for name in given.columns]
    kinds = [getattr(kind, "value_type", kind) for kind in kinds]
    is_narrow = all(kind.id == _FLOAT32 or width(kind) <= 2 for kind in kinds)
    return max(source.row_bytes, recipe.dense_terms * (4 if is_narrow else 8)) + 20


def _wanted_sample(recipe: Recipe, data: Dataset) -> int:
    """Its Hessian errs by about sqrt(terms / rows), which is how much of the distance a step leaves."""
    if data.rows <= _ALL_IS_SAMPLE:
        return data.rows
    wanted = max(32_768 if recipe.has_levels else 100_000, 100 * recipe.dense_terms)
    least = _ALL_IS_SAMPLE if recipe.has_levels else min(max(64 * recipe.dense_terms, 1024), _ALL_IS_SAMPLE)
    # Copying wide rows and finding their Hessian costs more than the pass that a few more of them might save.
    ample = max(data.rows // 12, 64 * recipe.dense_terms, _CHEAP_SAMPLE // max(recipe.dense_terms, 1))
    return min(wanted, max(min(data.rows // 8, ample), least))


def sample_size(recipe: Recipe, data: Dataset, limit: int) -> int:
    return sample_rows(_sample_row_bytes(recipe, data), _wanted_sample(recipe, data), limit)


def expected_passes(recipe: Recipe, data: Dataset, settings: Settings) -> int:
    if settings.solver is not None:
        return 3 if isinstance(settings.solver, SGD) else min(settings.max_iter or 20, 20) + 1
    terms, sampled = 1 + recipe.dense_terms, sample_size(recipe, data, data.limit)
    if recipe.has_levels or sampled <= terms:
        return _MOST_PASSES_EXPECTED
    # The sample's optimum is sqrt(terms * rows / sampled) standard errors off, and a step leaves sqrt(terms / sampled).
    steps = math.log(terms * data.rows / sampled / _USUAL_TOL**2) / math.log(sampled / terms)
    return min(1 + round(steps) + 2 * bool(settings.std_errors), _MOST_PASSES_EXPECTED)


def survey_needs(recipe: Recipe, data: Dataset, limit: int, level_bytes: int = 0) -> Needs:
    sample = int(1.25 * sample_size(recipe, data, limit) * _sample_row_bytes(recipe, data))
    sums = sum(32 * given.size for given in recipe.inputs if given.kind in ("hashed", "sparse"))
    sums += sum(4 * MIB for given in recipe.inputs if given.kind == "binned")
    scratch = 24 * PITCH + (16 + 48 * recipe.has_levels) * data.batch_rows_within(limit)
    return Needs(sample + 2 * sums + level_bytes, 3 * sums + scratch)


def _least_fit_needs(recipe: Recipe, settings: Settings, limit: int) -> Needs:
    """What solving will add, as far as the schema tells. A refusal must not name a limit that only gets that far."""
    dense = recipe.dense_terms
    terms = dense + sum(given.size for given in recipe.inputs if given.kind in ("hashed", "sparse"))
    shuffling = 3 * window_bytes(limit) * isinstance(settings.solver, SGD)
    square = 8 * min(terms + 1, 256) ** 2
    return Needs(shuffling + _FIT_BYTES * terms + 8 * square, tile_bytes(dense, 0, 1) + 64 * terms + 4 * square)


def tile_bytes(dense: int, coded: int, outputs: int) -> int:
    """The scratch memory of one thread's kernels."""
    return PITCH * (20 * (dense + 16) + 4 * coded + 32 * outputs)


class _LevelWatch:
    """Makes room for the level tables as they grow, and refuses early what cannot end well."""

    def __init__(self, recipe: Recipe, data: Dataset) -> None:
        self._recipe, self._data, self._reserved = recipe, data, 0

    def __call__(self, found: Findings) -> None:
        sizes = {name: _LEVEL_BYTES * len(t.keys) + 6 * len(t.keys.data) for name, t in found.tallies.items()}
        if sum(sizes.values()) <= max(self._reserved, MIB):
            return
        data, largest = self._data, max(sizes, key=sizes.__getitem__)
        levels, self._reserved = len(found.tallies[largest].keys), sum(sizes.values()) * 5 // 4
        growth = data.rows / found.rows if levels > _ID_SHARE * found.rows >= 25_000 else 1
        title = self._recipe.roles.title("group") if largest == GROUP else f"column {largest!r}"
        purpose = f"{title}, with {levels:,} different values in {found.rows:,} rows"
        advice = f" If it is an id, put it in exclude. Or fold it into buckets with hashed={{{largest!r}: 262144}}."
        advice = "" if largest == GROUP else advice
        if levels * growth > MAX_TERMS:
            raise Error(f"The limit of {MAX_TERMS:,} levels is too low for {purpose}.{advice}")
        expected = self._reserved + int((growth - 1) * sizes[largest] + _FIT_BYTES * levels * growth * (growth > 1))
        if not data.fits(survey_needs(self._recipe, data, data.limit, expected)):
            # The limit that the refusal names must also take the levels still to come, and their coefficients.
            so_far = self._reserved + _FIT_BYTES * sum(len(tally.keys) for tally in found.tallies.values())
            expected = max(expected, int(so_far * min(data.rows / found.rows, _LEVELS_TO_COME)))
        try:
            data.require(lambda limit: survey_needs(self._recipe, data, limit, expected), purpose)
        except Error as error:
            raise Error(f"{error}{advice}") from None
        data.reserve(lambda limit: survey_needs(self._recipe, data, limit, self._reserved), purpose, during_pass=True)


def _report_left_out(found: Findings, recipe: Recipe, name: str) -> None:
    unlabelled, weightless, gappy = found.left_out.tolist()
    if found.rows and not unlabelled:
        return
    reasons = [f"{unlabelled:,} with a null in {recipe.roles.title('label')}"] * bool(unlabelled)
    reasons += [f"{gappy:,} with a missing number"] * bool(gappy)
    if not found.rows:
        reasons += [f"{weightless:,} with a weight of zero"] * bool(weightless)
        raise Error(f"There are no rows to fit in {name}" + (f", but for {' and '.join(reasons)}." if reasons else "."))
    warn(f"Rows were left out of the fit: {' and '.join(reasons)}.")


def _reserve_for_survey(recipe: Recipe, data: Dataset, settings: Settings) -> None:
    def with_least_fit(limit: int) -> Needs:
        return survey_needs(recipe, data, limit) + _least_fit_needs(recipe, settings, limit)

    purpose = f"reading {data.source.name}"
    if len(data.shards) == 1 and data.source.is_resident and not recipe.has_levels:  # A closer plan gains it nothing.
        return data.reserve(with_least_fit, purpose)
    try:
        data.require(with_least_fit, purpose)
    except Error as error:
        raise Error(f"{error}{' Categories with many levels need more.' * recipe.has_levels}") from None
    spare = recipe.has_levels * min(data.limit // 8, 64 * MIB)  # Threads cannot be called off once a pass has begun.
    spare = spare if spare and data.fits(survey_needs(recipe, data, data.limit, spare)) else 0
    data.reserve(lambda limit: survey_needs(recipe, data, limit, spare), purpose)


def learn(
    recipe: Recipe,
    data: Dataset,
    settings: Settings,
    earlier: Earlier | None,
    guess_from: Callable[[Learned], Guess | None] | None,
) -> Learned:
    """`guess_from` fits a sample of a few shards, for a head start."""
    if not data.rows:
        raise Error(f"There are no rows to fit in {data.source.name}.")
    if recipe.roles.trials is not None and settings.positive not in (None, 1, "1"):
        raise Error(f"With trials, the label counts the successes, so positive cannot be {settings.positive!r}.")
    _reserve_for_survey(recipe, data, settings)
    survey = Survey(recipe, sample_size(recipe, data, data.limit) / data.rows, data.source.locate)
    guess = None
    if guess_from is not None and (numbers := preview_shards(recipe, data, settings)[0]):
        guess = _with_room(_guess(survey, numbers, data, settings, guess_from), recipe, data)
    if guess is None:
        return _conclude(data.fold(survey, _LevelWatch(recipe, data)), recipe, data, settings, earlier)
    data.expected_passes -= settings.solver is None  # The survey makes the first step.
    if guess.hessian is not None and guess.thinning == 1:
        data.expected_passes = data.streamed_passes = 1
    found = data.fold(SurveyWithGuess(survey, guess), _LevelWatch(recipe, data))
    learned = _conclude(found, recipe, data, settings, earlier)
    return replace(learned, head_start=guess.settled(found.riding, learned.encoding, learned.classes))


def _with_room(guess: Guess | None, recipe: Recipe, data: Dataset) -> Guess | None:
    """Plan for the survey again, after the preview's plans. The guess is dropped if it does not fit beside it."""
    riding = Needs()
    if guess is not None:
        sums = 8 * guess.coef.size * (2 + guess.coef.size * bool(guess.hessian))
        riding = Needs(3 * sums, 3 * sums + tile_bytes(recipe.dense_terms, 0, len(guess.coef)))
        if not data.fits(survey_needs(recipe, data, data.limit) + riding):
            guess, riding = None, Needs()
    data.reserve(lambda limit: survey_needs(recipe, data, limit) + riding, f"reading {data.source.name}")
    return guess


def _guess(
    survey: Survey, numbers: list[int], data: Dataset, settings: Settings, guess_from: Callable[[Learned], Guess | None]
) -> Guess | None:
    least = min(_PREVIEW_ROWS_PER_TERM * survey.recipe.dense_terms / data.rows, survey.sample_share)
    share = max(_PREVIEW_SAMPLE * survey.sample_share, least) / data.share_of(numbers)
    try:
        with quietly():  # Whatever is wrong with these rows, the survey of all rows will say, and say better.
            found = data.fold(replace(survey, sample_share=share), only=numbers)
            return (
                None
                if found.moments[:, GAPS].any()
                else guess_from(_conclude(found, survey.recipe, data, settings, None))
            )
    except Error:
        return None


def _sort_levels(found: Findings, threads: int) -> None:
    """Ahead of their use, since columns can be sorted side by side."""
    long = [tally for tally in found.tallies.values() if len(tally.keys) > _WORTH_A_THREAD]
    long.sort(key=lambda tally: -len(tally.keys))
    if long:
        side_by_side(lambda tally: tally.byte_order, long, threads)


def _conclude(found: Findings, recipe: Recipe, data: Dataset, settings: Settings, earlier: Earlier | None) -> Learned:
    _report_left_out(found, recipe, data.source.name)
    found.join_loose()

    counts, before = dict(found.labels), earlier and earlier.classes
    if before and before.one_against_rest:
        event = counts.pop(before.values[1], 0 * before.weights)
        counts = dict(zip(before.values, (sum(counts.values(), 0 * event), event), strict=True))
    declared = None if earlier is None else earlier.labels
    classes = learn_classes(counts, recipe.roles, settings.positive, settings.class_weight, declared)
    weight = classes.total_weight
    if before:
        classes = before.extended(classes)

    features, schema = settings.features, data.source.schema
    is_free = settings.alpha == 0
    unpenalized = {given.name for given in recipe.inputs if is_free or given.name in settings.unpenalized}
    numeric = {name for name in schema if name in features.categorical or holds_numbers(schema[name])}
    groups = found.tallies.pop(GROUP).in_order(False)[0] if GROUP in found.tallies else None
    _sort_levels(found, data.plan.threads)
    tallies = {} if found.leans is None else dict(found.tallies)
    encoding = learn_encoding(
        recipe,
        found,
        found.sample,
        features,
        unpenalized,
        settings.fit_intercept,
        numeric,
        earlier.encoding if earlier else None,
    )
    if encoding.n_slots * classes.outputs > MAX_TERMS:
        raise Error(
            f"The model would have {encoding.n_slots * classes.outputs:,} coefficients, and the limit is "
            f"{MAX_TERMS:,}. Use hashed, min_count or exclude on its largest columns."
        )
    left_out, times = tuple(found.left_out.tolist()), found.histograms.get(TIME)
    leans = slot_leans(found, tallies, encoding, classes, data.plan.threads) if earlier is None else None
    return Learned(encoding, classes, found.sample, found.rows, weight, left_out, groups, times, leans=leans)
