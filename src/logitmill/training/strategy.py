"""Choose the model of the curvature, make room for it, and find a good start on the sample."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from logitmill.encoding.rows import Rows
from logitmill.encoding.survey import draw_sample
from logitmill.engine.budget import Needs
from logitmill.engine.folds import Held
from logitmill.engine.mixing import window_bytes
from logitmill.kernels.columns import Array
from logitmill.kernels.simd import MULTIPLIES_PAIRS
from logitmill.objective.chains import MOST_STRAYS, Chains
from logitmill.objective.nesting import Link, Strays, Vote, nesting_pairs, usual_parents
from logitmill.objective.problem import Problem
from logitmill.objective.sums import ROUNDED, Request, Sums
from logitmill.solvers.curvature import Curvature
from logitmill.solvers.dense import DenseCurvature, HessianPolicy
from logitmill.solvers.extrapolation import Reach, extrapolation
from logitmill.solvers.line_search import landed
from logitmill.solvers.loop import Goal, Solver, drive
from logitmill.solvers.newton import LOCAL_MOVE, newton
from logitmill.solvers.options import SGD
from logitmill.solvers.plain import is_plain, plain_newton
from logitmill.solvers.structured import StructuredCurvature
from logitmill.training.leans import null_sums
from logitmill.training.learning import sample_size
from logitmill.training.session import Session

# The most coefficients for a full Hessian. Beyond them, factorising it takes longer than many passes.
_LARGEST_DENSE, _LARGEST_MIXED = 4096, 1500
_LARGEST_DENSE_BLOCK = 1024
_FREE_PASS = 1_100_000  # Values. Up to here a pass costs next to nothing, so the fit goes on to rounding.
_ROWS_PER_TERM = 12  # The fewest in a sample that is worth fitting.
_ROWS_PER_COEFFICIENT = 3  # And the fewest in a coarser one, counting every class's coefficients.
_ROWS_FOR_FINE_HESSIAN = 60_000  # For each term. A Hessian of so many errs by 0.4%.
_FEWEST_THINNED_ROWS = 1_500_000
_TAME_REACH = 8  # Standard deviations.
_LEAST_PILOT_WORK = 2e7  # Rows times terms squared. Below it, a step on all rows costs little more than Python does.
_CHEAP_IN_SURVEY = 4  # In passes over memory. Decoding a file again costs about as many.
_ROWS_PER_SLOT_FOR_CHAINS = 4  # With fewer, handing sums up costs what the look-ups save.
_COARSER = 16
_HISTORIES = (8, 3)


class Strategy:
    def __init__(self, session: Session, models: int = 1, extra: Needs | None = None) -> None:
        """Reserves memory for `models` solvers at once, or for as many as fit: see `at_once`."""
        self.session, learned = session, session.learned
        encoding, outputs = learned.encoding, learned.classes.outputs
        self._size, self._block = encoding.n_slots * outputs, (1 + encoding.n_dense) * outputs
        self._extra = extra or Needs()
        if isinstance(session.settings.solver, SGD):
            self._extra += Needs(3 * window_bytes(session.data.limit) + 96 * self._size)
        self._entries = float(encoding.occupancy().sum()) if self._size > self._block else 0.0
        self.is_small = learned.rows * (encoding.n_dense + self._entries) <= _FREE_PASS
        self.goal = Goal(session.settings.tol, self.is_small and session.settings.solver is None)

        largest = _LARGEST_DENSE if self._size == self._block else _LARGEST_MIXED
        choices = [(True, True, 0)] * (self._size <= largest)
        choices += [(False, True, _HISTORIES[0])] * (self._block <= _LARGEST_DENSE_BLOCK)
        choices += [(False, False, history) for history in _HISTORIES]
        if self._size <= 256:
            choices = choices[:1]
        choice = next((choice for choice in choices[:-1] if session.fits(self._needs(1, *choice))), choices[-1])
        self.is_dense, self._has_block, self._history = choice = session.journal.settle("curvature", choice)
        fitting = (count for count in range(models, 1, -1) if session.fits(self._needs(count, *choice)))
        self.at_once = session.journal.settle("models", next(fitting, 1))
        self.needs = self._needs(self.at_once, *choice)
        session.reserve(self.needs, f"a model of {self._size:,} coefficients")

    def _needs(self, models: int, is_dense: bool, has_block: bool, history: int) -> Needs:
        square = 8 * (self._size if is_dense else self._block * has_block) ** 2
        vector = 8 * self._size
        # Each thread has the sums of its batch and of its shard, and finished shards wait for their turn.
        each = Needs(3 * square + (2 * (history or 30) + 22) * vector, 3 * (square + 2 * vector))
        return self._extra + Needs(3 * square + models * each.fixed, models * each.per_thread)

    def _policy(self, rows: int, models: int = 1) -> HessianPolicy:
        """What an exact Hessian costs, in passes, by a count of operations."""
        outputs, entries = self.session.learned.classes.outputs, self._entries
        dense, pairs = self._block / outputs, max(outputs * (outputs - 1) / 2, 1)
        products = pairs * (dense * (dense + 25) / 25 + 6 * entries * (entries + dense / 2))
        cost = (products + self._size**3 / 20 / rows) / outputs / (dense + 8 * entries + 12)
        thinning = min(int(rows / max(self._size * _ROWS_FOR_FINE_HESSIAN, _FEWEST_THINNED_ROWS)), 16)
        thinning *= 1 if self.session.learned.head_start is None else 2  # Its last step is a third as long.
        thinning = thinning if thinning > 1 and self._is_tame() else 1
        cost = cost if models == 1 or self.is_small else max(cost, 5)
        return HessianPolicy(cost, thinning, self.session.learned.sample_rows / rows)

    def _is_tame(self) -> bool:
        """Whether no small set of rows can hold much of any term's curvature."""
        encoding, roles = self.session.learned.encoding, self.session.recipe.roles
        mean, variance, lowest, highest = encoding.statistics
        is_even = roles.weight is None and roles.trials is None and roles.offset is None and not self._entries
        return is_even and bool((np.maximum(highest - mean, mean - lowest) <= _TAME_REACH * np.sqrt(variance)).all())

    def sample_hessian(self, coef: Array, dense_only: bool = False) -> Array:
        (sums,) = self.session.answer_from(self.session.sample, [Request(coef, 0, "float64", dense_only=dense_only)])
        assert sums.hessian is not None
        return sums.hessian

    def sample_gram(self, dense_only: bool) -> Array:
        """The cross-products of the terms, up to a factor."""
        zeros = np.zeros((1, self.session.learned.encoding.n_slots))
        request = Request(zeros, 0, "float64", dense_only=dense_only, ignores_offset=True)
        return np.asarray(self.session.answer_from(self.session.sample, [request])[0].hessian)

    def dense_gram(self) -> Array | None:
        return self.sample_gram(dense_only=True) if self._has_block else None

    @cached_property
    def links(self) -> list[Link]:
        """Finding them takes two passes. Later passes then make use of them, where they can."""
        session = self.session
        sizes = [block.size for block in session.learned.encoding.sections[1]]
        if not (pairs := nesting_pairs(session.sample.batches, sizes)):
            return []
        scale = session.learned.classes.total_weight / session.learned.encoding.weight
        weights = [np.append(scale * block.weights, 0) + 1e-300 for block in session.learned.encoding.sections[1]]
        polls = zip(session.fold(Vote(pairs, sizes), lambda: pairs), pairs, strict=True)
        parents = [usual_parents(poll, weights[child], sizes[parent] - 1) for poll, (child, parent) in polls]
        sums = session.fold(Strays(pairs, sizes, parents), lambda: parents)
        links = [
            Link(
                child,
                parent,
                usual.astype(np.intp),
                np.minimum(strays / weights[parent], 1),
                np.minimum(loose / weights[child], 1),
            )
            for (child, parent), usual, strays, loose in zip(pairs, parents, sums[::2], sums[1::2], strict=True)
        ]
        self._use_chains(links)
        return links

    def _use_chains(self, links: list[Link]) -> None:
        """If they pay, and there is room for a second set of sums, and for each cached batch's stray rows."""
        session, data = self.session, self.session.data
        if session.learned.rows < _ROWS_PER_SLOT_FOR_CHAINS * session.learned.encoding.n_slots:
            return
        cached = min(data.rows * data.source.row_bytes, data.limit)
        needs = self.needs + Needs(int(1.5 * MOST_STRAYS * cached), 48 * self._size * self.at_once)
        chains = Chains.of(links, session.learned.encoding, session.sample.batches)
        if chains and session.journal.settle("chains", session.fits(needs)):
            self.needs, session.chains = needs, chains
            session.reserve(needs, "nested categories")

    def curvature(self, problem: Problem, estimate: Callable[[Array], Array] | None, models: int = 1) -> Curvature:
        if self.is_dense:
            return DenseCurvature(problem, self._policy(self.session.learned.rows, models), estimate)
        has_block = self._has_block and problem.encoding.n_dense
        block = partial(self.sample_hessian, dense_only=True) if has_block else None
        return StructuredCurvature(problem, self.links, block, self._history)

    def gauge(self, problem: Problem) -> Callable[[Array, Sums, bool], float]:
        """For the descent solvers: the distance to the optimum, by the sample's curvature."""
        curvature: Curvature | None = None

        def distance(coef: Array, sums: Sums, is_fresh: bool) -> float:
            nonlocal curvature
            if curvature is None or is_fresh:
                curvature = self.curvature(problem, partial(self._floored_hessian, sums))
                curvature.observe(coef, sums)
            step = curvature.step(coef, sums.gradient + problem.l2 * coef)
            return step.distance if step.move < LOCAL_MOVE else max(step.distance, step.move)

        return distance

    def _floored_hessian(self, sums: Sums, coef: Array) -> Array:
        """The sample's Hessian, with the exact curvature for the levels that the sample missed."""
        hessian = self.sample_hessian(coef)
        variance = self.session.learned.encoding.statistics[1]
        expected = np.where(sums.diagonal > 0, sums.diagonal, sums.diagonal[:, :1] * variance).ravel()
        return np.asarray(hessian + np.diag(expected * (hessian.diagonal() == 0)))

    @property
    def _least_sample(self) -> float:
        return _ROWS_PER_TERM * self._size / max(self.session.learned.classes.outputs / 4, 1)

    @property
    def _sample_helps(self) -> bool:
        """It does not if it is too small to fit, or if the data is hardly larger."""
        session, rows = self.session, self.session.learned.rows
        is_work_enough = rows * max(self._size, 20) ** 2 >= _LEAST_PILOT_WORK
        return self.is_dense and is_work_enough and self._least_sample <= session.learned.sample_rows <= rows / 2

    @cached_property
    def _stages(self) -> list[Held]:
        """Samples to fit in turn, from the smallest."""
        session = self.session
        if not self._sample_helps:
            return []
        if (share := max(1 / _COARSER, max(self._least_sample, 1000) / session.sample.rows)) > 1 / 4:
            return [session.sample]
        pieces = [draw_sample(piece, share) for piece in session.learned.sample]
        return [session.held([Rows.concat(pieces)]), session.sample]

    def pilot(self, problem: Problem, start: Array, is_warm: bool = False) -> tuple[Array, Array | None]:
        """A start for the fit to all rows, and the sample's Hessian there."""
        coef, hessian, learned = start, None, self.session.learned
        for stage in self._stages[-1:] if is_warm else self._stages:
            if stage is not self._stages[-1] and stage.rows < _ROWS_PER_COEFFICIENT * self._size:
                # With many classes its fit would be mostly noise, but it has rows enough for the first Hessian.
                hessian = self.session.answer_from(stage, [Request(coef, 0, "float64")])[0].hessian
                continue
            # A weak prior, worth about one sampled row, keeps a separable sample from running away.
            inflation = problem.weight / stage.rows
            prior = inflation / 4 * problem.encoding.statistics[1].clip(max=self._spreads**2)
            prior[1 + learned.encoding.n_dense :] = (
                inflation / 4 * problem.typical_sizes[1 + learned.encoding.n_dense :] ** 2
            )
            gentle, answer = replace(problem, l2=problem.l2 + prior), partial(self.session.answer_from, stage)
            policy = self._policy(stage.rows)
            curvature = DenseCurvature(gentle, policy, None if hessian is None else partial(_given, hessian))
            goal = _SampleGoal(0.2 * math.sqrt(self._size * inflation))
            coef = drive([newton(gentle, coef, curvature, goal)], answer, 20)[0].point.coef
            hessian = answer([Request(coef, 0, curvature.precision)])[0].hessian
        return coef, hessian

    @cached_property
    def _spreads(self) -> Array:
        encoding = self.session.learned.encoding
        return np.concatenate([[0], encoding.frame[2], np.ones(encoding.n_slots - 1 - encoding.n_dense)])

    def first_solver(self, problem: Problem) -> Solver:
        """From the best start at hand. A head start must be about as close as the sample's own optimum would be."""
        ahead = self.session.learned.head_start
        if ahead is not None and self._sample_helps and problem.is_within_bounds(ahead.coef):
            coef, sums = ahead.coef, replace(ahead.sums, hessian=None)
            hessian, rows = ahead.sums.hessian, self.session.learned.rows
            reach = None if hessian is None else Reach(problem, hessian, self.goal, rows, ahead.precision)
            reach = reach if reach and reach.suits_float32 else None
            curvature = self.curvature(problem, partial(_given, reach.hessian) if reach else self.sample_hessian)
            curvature.observe(coef, sums)
            distance = curvature.step(coef, sums.gradient + problem.l2 * coef).distance
            if distance <= 3 * math.sqrt(self._size * problem.weight / self.session.sample.rows):
                if reach and ahead.thinning == 1:
                    return extrapolation(reach, coef, sums, self._sampled, curvature)
                return newton(problem, coef, curvature, self.goal, known=sums)
        if (leans := self.session.learned.leans) is not None and not self.is_dense and not problem.has_kinks:
            return self._from_leans(problem, leans)
        if self.is_small and is_plain(problem):
            rows = self.session.learned.rows
            return plain_newton(problem, self.goal, rows, lambda start: self.exact_solver(problem, start, None))
        return self.exact_solver(problem, *self.pilot(problem, problem.null_model()))

    def _from_leans(self, problem: Problem, leans: Array) -> Solver:
        """Leans lose digits in columns with a large offset, so they only propose a start, as a sample does."""
        null, sums, curvature = problem.null_model(), null_sums(problem, leans), self.curvature(problem, None)
        curvature.observe(null, sums)
        start = landed(problem, null, curvature.step(null, sums.gradient + problem.l2 * null).change)
        known = yield Request(start, problem.split)
        curvature.moved(start - null, known.gradient - sums.gradient + problem.l2 * (start - null))
        del null, sums
        yield from newton(problem, start, curvature, self.goal, known=known)

    def _sampled(self, coef: Array, with_hessian: bool) -> Sums:
        return self.session.answer_from(self.session.sample, [Request(coef, 0, "float64" if with_hessian else None)])[0]

    @property
    def survey_thinning(self) -> int:
        """From one tile in so many, a Hessian costs what a survey can afford, or what the sample's would instead."""
        rows = self.session.data.rows
        return min(math.ceil(self._policy(rows).cost / _CHEAP_IN_SURVEY), rows // self._full_sample_rows)

    @property
    def _full_sample_rows(self) -> int:
        """A preview's sample has fewer."""
        return sample_size(self.session.recipe, self.session.data, self.session.data.limit)

    def survey_precision(self, problem: Problem, hessian: Array, loss: float, share: float) -> str | None:
        """Of the survey's Hessian, or None if that would not pay, by the sums of a share of the rows.

        That of all rows pays if it makes this the only pass.
        """
        settings, rows = self.session.settings, self.session.data.rows
        may_round = MULTIPLIES_PAIRS and len(problem.lower) == 1 and not settings.standardize  # Needs exact variances.
        precisions = [ROUNDED] * may_round + ["float32", "float64"]  # From the quickest.
        reach = Reach(problem.scaled(1 / share), hessian / share, self.goal, rows, precisions[0])
        if self.survey_thinning > 1:
            return reach.precision if reach.suits_float32 else None
        if settings.std_errors:
            return None
        for precision in precisions:
            if replace(reach, precision=precision).is_likely_from(share, self._full_sample_rows, loss / share):
                return precision
        return None

    def exact_solver(self, problem: Problem, start: Array, hessian: Array | None, models: int = 1) -> Solver:
        estimate = None if hessian is None else partial(_given, hessian * problem.share)
        return newton(problem, start, self.curvature(problem, estimate, models), self.goal, problem.split == 0)


def _given(hessian: Array, _: Array) -> Array:
    return hessian


class _SampleGoal(Goal):
    """A sample's optimum is itself many standard errors off, so nothing finer is worth having."""

    def promised(self, value: float) -> float:
        return self.tol
