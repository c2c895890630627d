"""Give one row, from a dict or an array, to the scorer that needs no engine."""

from typing import Any

import numpy as np

from logitmill.encoding.recipe import MATRIX
from logitmill.export.row import row_scorer
from logitmill.model.parts import Model


class SingleRows:
    """Threads may share it."""

    def __init__(self, model: Model, memory_limit: int) -> None:
        self._scorer, self._names = row_scorer(model, memory_limit), list[str]()
        inputs = [block.input for block in model.encoding.blocks]
        is_matrix = [(given.name, given.kind) for given in inputs] == [(MATRIX, "vector")]
        if is_matrix or all(given.kind == "number" and len(given.columns) == 1 for given in inputs):
            self._names = [name for given in inputs for name in given.position_names()]

    def values(self, X: Any, offset: Any, probabilities: bool) -> list[float] | None:
        """The row's margins or probabilities. None if only the general path can answer."""
        if self._scorer is None:
            return None
        if type(X) is np.ndarray:
            if not self._names or X.shape[1] != len(self._names) or X.dtype.kind in "mM":  # Those list ticks.
                return None
            X = dict(zip(self._names, X[0].tolist(), strict=True))
        return self._scorer.probabilities(X, offset) if probabilities else self._scorer.margins(X, offset)
