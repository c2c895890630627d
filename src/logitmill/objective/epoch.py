"""One epoch of stochastic descent over the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from logitmill.encoding.batch import Batch
from logitmill.engine.mixing import Mixer, Stream
from logitmill.kernels.columns import Array
from logitmill.kernels.loss import new_work
from logitmill.kernels.stochastic import Descent, Rule, descend
from logitmill.kernels.tiles import new_tile


@dataclass(frozen=True)
class Epoch:
    """A solver's request to train on every row once."""

    rule: Rule
    state: Descent
    frame: Array
    run_length: int  # Rows move in runs of this many when shuffled. 0 keeps their order.
    seed: tuple[int, int]

    def key(self) -> list[Any]:
        return [*self.rule, self.state.coef, self.state.counters, self.run_length, self.seed]

    def run(self, mixer: Mixer | Stream) -> list[Array]:
        """The fields of the state afterwards."""
        work, pending = new_work(len(self.state.coef)), None

        def learn(batches: list[Batch], runs: Array) -> None:
            nonlocal pending
            tables, unweighted = np.array([batch.table for batch in batches]), batches[0].weight is None
            pending = new_tile(tables[0], self.frame), tables, self.frame
            descend(*pending, runs, unweighted, False, self.rule, self.state, work)

        mixer.feed(learn, self.run_length, np.random.default_rng(self.seed))
        if pending is not None:  # No rows, so the tables are not read.
            descend(*pending, np.empty((0, 3), np.int64), True, True, self.rule, self.state, work)
        return list(self.state)
