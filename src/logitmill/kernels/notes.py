"""Rows for the sample, and what a sweep notes for the survey while the rows are in cache."""

from typing import NamedTuple

import numpy as np

from logitmill.kernels.columns import ADDRESS, FLOAT32, FLOAT64, KIND, STRIDE, Array, read_numbers, rows_at_a_time
from logitmill.kernels.compiling import inlined, kernel, routine, unspecialised
from logitmill.kernels.moments import new_moments
from logitmill.kernels.simd import LANES, Pointer, pointer, prefetch, row


class Notes(NamedTuple):
    """Of the dense terms' columns."""

    moments: Array  # Unweighted, or empty if they are not wanted.
    chosen: Array  # Rows, rising.
    taken: Array  # [columns, chosen]
    spare: Array


def new_notes(columns: int, chosen: Array, with_moments: bool) -> Notes:
    return Notes(new_moments(columns * with_moments), chosen, np.empty((columns, len(chosen))), np.empty(LANES))


NO_NOTES = new_notes(0, np.empty(0, np.int64), False)


@kernel
def space_out(count: int, seed: int, out: Array) -> None:
    """One of `count` rows from each of len(out) equal stretches: even coverage, but in step with no period."""
    state = np.uint64(seed)
    for i in range(len(out)):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)  # Knuth's generator.
        first, stop = i * count // len(out), (i + 1) * count // len(out)
        out[i] = first + (np.int64(state >> np.uint64(33)) * (stop - first) >> 31)


@inlined
def _take(values: Pointer, step: int, rows: Pointer, count: int, out: Pointer) -> None:
    far = count - 32 if rows[count - 1] - rows[0] > 16 * count else 0  # The processor fetches close rows by itself.
    for i in range(far):
        prefetch(values, rows[i + 32] * step)
        out[i] = values[rows[i] * step]
    for i in range(max(far, 0), count):
        out[i] = values[rows[i] * step]


@routine
def _take_some(lines: Array, rows: Array, first: int, count: int, spare: Array, out: Array) -> None:
    chosen = row(rows, first)
    for j in range(len(out)):
        line, taken = row(lines, j), row(out[j], first)
        if line[KIND] == FLOAT32:
            _take(pointer(line[ADDRESS], np.float32), line[STRIDE] >> 2, chosen, count, taken)
        elif line[KIND] == FLOAT64:
            _take(pointer(line[ADDRESS], np.float64), line[STRIDE] >> 3, chosen, count, taken)
        else:
            for i in range(count):
                read_numbers(line, chosen[i], unspecialised(1), 0.0, 0.0, row(spare, 0))
                taken[i] = spare[0]


@kernel
def take_rows(lines: Array, rows: Array, spare: Array, out: Array) -> None:
    """out[j, i] = column j at rows[i]. `spare` has room for one vector."""
    stretch = rows_at_a_time(lines, max(len(rows), 1))
    for first in range(0, len(rows), stretch):
        _take_some(lines, rows, first, min(stretch, len(rows) - first), spare, out)


@routine
def note_rows(lines: Array, first: int, stop: int, notes: Notes, done: int) -> int:
    """Take the chosen rows from `first` to `stop`. Returns how many lie before `stop`, as `done` for the next call."""
    while done < len(notes.chosen) and notes.chosen[done] < first:
        done += 1
    end = done
    while end < len(notes.chosen) and notes.chosen[end] < stop:
        end += 1
    if end > done:
        _take_some(lines, notes.chosen, done, end - done, notes.spare, notes.taken)
    return end
