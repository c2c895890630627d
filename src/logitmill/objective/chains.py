"""Quicker passes over categories that nest. Where an ad settles its campaign, one look-up serves both.

Each level's coefficient takes in those of its usual ancestors, and its sums are handed up to them afterwards. The
few rows that break the nesting are set aside, and evaluated in full.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.encoding.layout import Encoding
from logitmill.kernels.columns import Array
from logitmill.objective.nesting import Link, breaks
from logitmill.objective.sums import Evaluation, Request, Summed, Sums

MOST_STRAYS = 0.1  # Of the rows.
_FEWEST_SAVED = 0.25  # Of the look-ups.


@dataclass(frozen=True)
class Chains:
    links: list[tuple[int, int, Array]]  # Child, parent, and each level's usual parent, from the coarsest parent on.
    spans: list[slice]

    @classmethod
    def of(cls, links: list[Link], encoding: Encoding, sample: list[Batch]) -> Chains | None:
        """The links that few rows break, if there are enough of them to pay."""
        spans = [encoding.spans[block.input.name] for block in encoding.sections[1]]
        every = [(link.child, link.parent, link.parents.astype(np.int32)) for link in links]
        broken = [np.concatenate([breaks(batch, *link) for batch in sample]) for link in every]
        chosen, strays = list[int](), np.zeros(sum(map(len, sample)), bool)
        for k in np.argsort([np.count_nonzero(rows) for rows in broken], kind="stable"):
            if np.mean(strays | broken[k]) <= MOST_STRAYS:
                chosen, strays = [*chosen, k], strays | broken[k]
        is_worth_it = len(chosen) >= max(_FEWEST_SAVED * len(spans), 2)
        return cls([every[k] for k in sorted(chosen)], spans) if is_worth_it else None

    def split(self, batch: Batch) -> tuple[Batch, Batch | None]:
        """The rows that keep to the nesting, without the parents' codes, and the others."""
        if "split" not in batch.notes:
            is_stray = np.zeros(len(batch), bool)
            for link in self.links:
                is_stray |= breaks(batch, *link)
            rows = np.flatnonzero(is_stray)
            batch.notes["split"] = (~is_stray, batch.take(rows)) if len(rows) else (None, None)
        keeps, strays = batch.notes["split"]
        weight = batch.weight if keeps is None else keeps if batch.weight is None else batch.weight * keeps
        finest = sorted(set(range(len(self.spans))) - {parent for _, parent, _ in self.links})
        codes, bases = [batch.codes[c] for c in finest], [batch.bases[c] for c in finest]
        return replace(batch, codes=codes, bases=bases, weight=weight), strays

    def handed_down(self, coef: Array) -> Array:
        effects = coef.copy()
        for child, parent, usual in self.links:
            effects[:, self.spans[child]] += effects[:, self.spans[parent]].take(usual, axis=1)
        return effects

    def hand_up(self, sums: Array) -> None:
        for child, parent, usual in reversed(self.links):
            above = sums[self.spans[parent]]
            above += np.bincount(usual, sums[self.spans[child]], len(above))


def _vectors(sums: Array) -> Iterator[Array]:
    """Each view along the slots of [models, outputs, slots, width]."""
    return (sums[m, k, :, w] for m, k, w in np.ndindex(*sums.shape[:2], sums.shape[3]))


class ChainedEvaluation(Summed):
    """An `Evaluation` with the same answers, for requests without a Hessian."""

    def __init__(self, chains: Chains, requests: Sequence[Request], frame: Array, members: Array) -> None:
        self._chains, self._strays = chains, Evaluation(requests, frame, members)
        self._nested = Evaluation([replace(r, coef=chains.handed_down(r.coef)) for r in requests], frame, members)

    def of(self, batch: Batch) -> list[Array]:
        nested, strays = self._chains.split(batch)
        return self._nested.of(nested) + (self._strays.of_no_rows(0.0) if strays is None else self._strays.of(strays))

    def answers(self, totals: list[Array]) -> list[Sums]:
        loss, sums, stray_loss, stray_sums = totals
        for vector in _vectors(sums):
            self._chains.hand_up(vector)
        return self._strays.answers([loss + stray_loss, sums + stray_sums])
