"""Reason codes: the columns that move each row's margin furthest from that of the average training row."""

import numpy as np
import pyarrow as pa

from logitmill.encoding import arrow
from logitmill.encoding.batch import Batch
from logitmill.encoding.blocks import Numbers
from logitmill.encoding.layout import Encoding
from logitmill.encoding.levels import Coded, Keys
from logitmill.encoding.recipe import MATRIX
from logitmill.engine.budget import Needs
from logitmill.errors import Error
from logitmill.kernels.columns import Array
from logitmill.kernels.contributions import NO_OWNER, rank_contributions
from logitmill.kernels.tiles import PITCH, new_tile
from logitmill.model.parts import Model

_NAME_TYPE = pa.dictionary(pa.int32(), pa.string())
_FEW_NAMES = 1024  # Each row group stores its dictionary, so a longer one is cut down to the names in use.


def _owners(encoding: Encoding) -> tuple[list[str], Array]:
    """The names of the columns, and which of them each slot belongs to. Each position of a matrix is a column."""
    names, owners = list[str](), np.zeros(encoding.n_slots, np.int64)
    for block in encoding.blocks:
        given, span = block.input, encoding.spans[block.input.name]
        owners[span] = len(names)
        if given.name == MATRIX and given.kind in ("vector", "sparse"):
            owners[span] += encoding.dense_sources[0] if isinstance(block, Numbers) else np.arange(given.size)
            names += given.position_names()
        else:
            names.append(given.name)
    return names, owners


class Reasons:
    """Makes the columns reason_1, contribution_1, reason_2 and so on. Threads may share it."""

    def __init__(self, model: Model, count: int) -> None:
        encoding, self._model = model.encoding, model
        names, self._owners = _owners(encoding)
        self._names, self._count = Keys.of(name.encode() for name in names), min(count, len(names))
        at_means = model.coef * (encoding.statistics[0] - encoding.slot_centres)
        self._baselines = np.array([np.bincount(self._owners[1:], each[1:], len(names)) for each in at_means], float)
        self._dense_slots = 1 + np.argsort(self._owners[1 : 1 + encoding.n_dense], kind="stable")
        sparse = np.unique(self._owners[encoding.n_slots - sum(block.size for block in encoding.sections[2]) :])
        order = np.argsort(-np.abs(self._baselines[:, sparse]), kind="stable")
        self._absent_order = np.ascontiguousarray(sparse[order])

    @property
    def fields(self) -> list[tuple[str, pa.DataType]]:
        kinds = ("reason", _NAME_TYPE), ("contribution", pa.float64())
        return [(f"{title}_{rank + 1}", kind) for rank in range(self._count) for title, kind in kinds]

    @property
    def row_bytes(self) -> int:
        return 12 * self._count + 4

    @property
    def needs(self) -> Needs:
        """Beside `row_bytes`."""
        return Needs(4 * self._model.coef.nbytes + 100 * len(self._names), 16 * len(self._names))

    def __call__(self, batch: Batch, predicted: Array) -> list[pa.Array]:
        """With more than two classes, these are contributions to the margin of the `predicted` one."""
        coef, frame = self._model.coef, self._model.encoding.frame
        outputs = predicted.astype(np.int32) if len(coef) > 1 else np.zeros(len(batch), np.int32)
        best, owners = np.zeros((self._count, len(batch))), np.full((self._count, len(batch)), NO_OWNER, np.int32)
        where = new_tile(batch.table, frame), batch.table, frame
        known = self._owners, self._baselines, self._dense_slots, self._absent_order
        room = np.full(len(self._names), -1), np.empty(PITCH), np.empty(PITCH, np.int32)
        rank_contributions(*where, coef, outputs, *known, *room, best, owners)
        if owners[-1].max() == NO_OWNER:
            raise Error("A contribution overflowed, so the model's coefficients are too large for these rows.")
        ranks = zip(map(self._named, owners), map(arrow.from_numpy, best), strict=True)
        return [column for pair in ranks for column in pair]

    def _named(self, owners: Array) -> pa.Array:
        coded = Coded(owners, self._names)
        coded = coded.trimmed() if len(self._names) > _FEW_NAMES else coded
        indices = arrow.from_numpy(coded.codes.astype(np.int32, copy=False))
        return pa.DictionaryArray.from_arrays(indices, coded.keys.to_arrow().cast(pa.string()), safe=False)
