"""Proofs of separation: levels that lack a class, and directions in which no row's loss rises."""

from dataclasses import dataclass

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.encoding.blocks import Levels
from logitmill.encoding.levels import weigh
from logitmill.inference.rows import class_shares, design_matrix, design_width, parts
from logitmill.kernels.columns import Array
from logitmill.objective.problem import Problem
from logitmill.objective.sums import Summed
from logitmill.training.session import Session

# A solver's direction carries noise. Parts below these shares of the largest are dropped, each giving a candidate.
_NOISE = (1e-2, 1e-4, 1e-7)
_SLACK = 1e-5  # How far a row may be on the wrong side, for each unit that the best row is on the right side.


@dataclass(frozen=True)
class _LevelWeights(Summed):
    """The fold that weighs each class in each level of some columns of codes."""

    sizes: dict[int, int]
    classes: int

    def of(self, batch: Batch) -> list[Array]:
        weights = [np.zeros((self.classes, size)) for size in self.sizes.values()]
        for k, shares in enumerate(class_shares(batch, self.classes)):
            for table, (column, size) in zip(weights, self.sizes.items(), strict=True):
                table[k] = weigh(batch.codes[column], size, shares.astype(np.float64))
        return weights


def pure_levels(session: Session, problem: Problem) -> Array:
    """The slots of unpenalised levels in which some class never occurs."""
    encoding, is_bare = problem.encoding, (problem.l1 == 0) & (problem.l2 == 0)
    blocks: dict[int, Levels] = dict(enumerate(encoding.sections[1]))
    spans = {column: encoding.spans[block.input.name] for column, block in blocks.items()}
    sizes = {column: block.size for column, block in blocks.items() if is_bare[spans[column]].all()}
    if not sizes or session.settings.bounds:
        return np.empty(0, np.int64)
    tables = session.fold(_LevelWeights(sizes, len(problem.classes.values)), lambda: [sizes])
    return np.concatenate(
        [
            spans[column].start + np.flatnonzero(table.any(axis=0) & ~table.all(axis=0))
            for column, table in zip(sizes, tables, strict=True)
        ]
    )


@dataclass(frozen=True)
class _Sides:
    """The fold that finds how far any row is on the wrong side of each direction, and on the right side.

    Each row is measured against the size of its own terms, so a far outlier cannot make the others look level.
    """

    directions: Array  # [candidates, outputs, slots]
    frame: Array

    def of(self, batch: Batch) -> Array:
        count, outputs, size = self.directions.shape
        furthest = np.zeros((count, 2))
        for _, part in parts(batch, design_width(batch) + 4 * outputs):
            design, is_own = design_matrix(part, self.frame, size), class_shares(part, max(outputs, 2)) > 0
            magnitudes = abs(design)
            for found, direction in zip(furthest, self.directions, strict=True):
                moves = (design @ direction.T).T
                moves = np.vstack([np.zeros(len(part)), moves]) if outputs == 1 else moves
                sizes = np.maximum(magnitudes @ np.abs(direction).max(axis=0), 1e-300)
                own = np.where(is_own, moves, np.inf).min(axis=0)
                gaps = (moves.max(axis=0) - own) / sizes, (own - moves.min(axis=0)) / sizes
                np.maximum(found, np.max(gaps, axis=1), out=found)
        return furthest

    def merge(self, left: Array, right: Array) -> Array:
        return np.asarray(np.maximum(left, right))


def _cleaned(problem: Problem, direction: Array, noise: float) -> Array:
    """Without what a penalty or a bound would stop, and without its smallest parts."""
    if len(direction) > 1:
        direction = direction - np.median(direction, axis=0) * problem.shiftable
    is_open = np.isinf(np.where(direction > 0, problem.upper, problem.lower)) & problem.unpenalized
    moves = np.abs(direction * problem.typical_sizes) * is_open
    least = noise * moves.max()
    cleaned = np.where(moves > least, direction, 0.0)
    # An intercept may be noise about zero at the centres, or in the columns' own units.
    cleaned[:, 0] = direction[:, 0] * is_open[:, 0]
    own = problem.encoding.to_own_units(cleaned)[:, 0]
    is_own_zero = np.abs(own) <= np.minimum(least, np.abs(cleaned[:, 0]))
    cleaned[:, 0] = np.where(is_own_zero, cleaned[:, 0] - own, np.where(moves[:, 0] > least, cleaned[:, 0], 0.0))
    return cleaned


def separating_direction(session: Session, problem: Problem, suspects: list[Array]) -> Array | None:
    """One pass. The simplest form of a suspect along which the loss falls for ever, if there is one."""
    candidates = np.array([_cleaned(problem, suspect, noise) for noise in _NOISE for suspect in suspects])
    wrong, right = session.fold(_Sides(candidates, problem.encoding.frame), lambda: [candidates]).T
    proven = np.flatnonzero((right > 1e-10) & (wrong <= _SLACK * right))
    return candidates[proven[0]] if len(proven) else None
