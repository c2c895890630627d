"""The sums at the null model, from the survey alone. With many levels, that saves a pass.

A term's *lean* is its weighted sum over the rows of one class, less that over the other's.
"""

import math

import numpy as np

from logitmill.encoding.blocks import Category
from logitmill.encoding.classes import Classes
from logitmill.encoding.layout import Encoding
from logitmill.encoding.levels import Tally
from logitmill.encoding.survey import Findings
from logitmill.engine.threads import side_by_side
from logitmill.kernels.columns import Array
from logitmill.kernels.tiles import CENTRE, FILL
from logitmill.objective.problem import Problem
from logitmill.objective.sums import Sums


def slot_leans(
    found: Findings, tallies: dict[str, Tally], encoding: Encoding, classes: Classes, threads: int
) -> Array | None:
    """Towards the positive class. None unless the label has two values, and all indexed terms are plain categories."""
    blocks = [block for block in encoding.blocks if not block.input.is_dense]
    if found.leans is None or len(found.labels) != 2 or any(type(block) is not Category for block in blocks):
        return None

    def by_code(block: Category) -> Array:
        tally = tallies[block.input.name]
        return np.bincount(block.codes_of(tally.keys), tally.leans, block.size)

    sign, (numbers, is_indicator) = 1 if found.first_label == classes.values[1] else -1, encoding.dense_sources
    net, (present, sums) = sign * (classes.weights[1] - classes.weights[0]), found.leans[:, numbers]
    dense = np.where(is_indicator, net - present, sums + (net - present) * encoding.frame[FILL])
    levels = side_by_side(by_code, blocks, threads)
    return np.asarray(sign * np.concatenate([[net], dense - net * encoding.frame[CENTRE], *levels]))


def null_sums(problem: Problem, leans: Array) -> Sums:
    """For rows without an offset."""
    encoding, factors = problem.encoding, problem.classes.factors
    totals = encoding.weight * (encoding.statistics[0] - encoding.slot_centres)
    negative, positive = factors[0] * (totals - leans) / 2, factors[1] * (totals + leans) / 2
    share = 1 / (1 + math.exp(-problem.null_model()[0, 0]))
    gradient, diagonal = share * negative - (1 - share) * positive, share * (1 - share) * (negative + positive)
    return Sums(problem.null_loss, gradient[None], diagonal[None])
