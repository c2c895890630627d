"""Divide an evaluation's memory among histograms, scores and sorting."""

import shutil
import tempfile

from logitmill.encoding.recipe import Roles
from logitmill.engine.budget import Needs
from logitmill.engine.dataset import Dataset
from logitmill.engine.machine import is_in_memory
from logitmill.metrics.grid import CELL_BYTES

# Sizes of a histogram, in cells. An AUC within 1e-6 takes about half a million for each class.
_SMALLEST_TABLE, _LARGEST_TABLE, _SMALLEST_GRID = 1 << 16, 1 << 23, 1 << 12
_FINE_GRID, _HOPELESS_GRID, _COARSE_GRID = 1 << 20, 1 << 19, 1 << 14
# A thread may hold a finished table, its next one, and the rows that wait for that. The fixed ones
# are the total, the part that is being merged, open cells and the curves.
_FIXED_TABLES, _TABLES_PER_THREAD = 5, 3
_MOST_SORTED = 1 << 24  # Rows. With more, a histogram is quicker.
_WEIGHTS_SLOWDOWN = 8  # Of sorting, as weights have to follow their keys.
_MOST_SENT = 1 << 26  # Bytes of scores, from a cluster's workers to its client.
_MOST_MARKS, _LONGEST_CURVE = 1 << 16, 1 << 20
_SCORES_SHARE, _LATER_SHARE = 1 / 3, 3 / 4  # Of the spare memory while the source is read, and of all afterwards.
_INDEX_SHARE = 1 / 32  # Of the limit, for the places of scores on disk.
_INDEX_BYTES, _PLACE_BYTES = 256, 24  # For each batch, and for each of its classes.


def _smallest_table(outputs: int) -> int:
    return max(_SMALLEST_TABLE, _SMALLEST_GRID * outputs)


def needs(outputs: int, rows: int) -> Needs:
    table = CELL_BYTES * _smallest_table(outputs)
    batch = rows * (48 + (8 + 2 * CELL_BYTES) * outputs) + 32 * outputs**2
    return Needs(_FIXED_TABLES * table, _TABLES_PER_THREAD * table + batch)


def _table_size(outputs: int, cells: int) -> int:
    return max(min(cells, _LARGEST_TABLE), _smallest_table(outputs))


class Room:
    """No batch is kept between passes, so all this takes the room of the cache, and later that of the readers too."""

    def __init__(self, data: Dataset, outputs: int, roles: Roles, is_local: bool) -> None:
        self._data, self._outputs, self._is_local = data, outputs, is_local
        plan, own = data.plan, needs(outputs, data.batch_rows_within(data.limit))
        tables = _FIXED_TABLES + _TABLES_PER_THREAD * plan.threads

        self.table_size = _table_size(outputs, _smallest_table(outputs) + plan.cache // (CELL_BYTES * tables))
        self.marks = min(self.table_size // outputs // 16, _MOST_MARKS)
        self.keeps_curves = data.rows <= min(_LONGEST_CURVE, self.table_size // (outputs + 1))

        # Fine enough to need no refining, as a rule. If that cannot be, a cheap guide to the finer ones.
        cells = min(self.table_size // outputs, _FINE_GRID)
        self.is_first_grid_fine = cells >= _HOPELESS_GRID
        self.first_cells = cells if self.is_first_grid_fine else min(cells, _COARSE_GRID)

        rows = data.rows * (1 if roles.trials is None else 2)
        is_weighted = roles.weight is not None or roles.trials is not None
        is_few = rows * (_WEIGHTS_SLOWDOWN if is_weighted else 1) <= _MOST_SORTED
        self._score_bytes, spare = 8 * rows * (outputs + is_weighted), plan.cache + own.fixed
        may_travel = is_local or self._score_bytes <= _MOST_SENT
        self.holds_scores = is_few and may_travel and self._score_bytes <= _SCORES_SHARE * spare

        readers = min(plan.threads, len(data.shards)) * plan.reader + plan.threads * own.per_thread
        later = int(_LATER_SHARE * (spare + readers)) - self._score_bytes * self.holds_scores
        self.later_table_size = _table_size(outputs, later // (CELL_BYTES * (_FIXED_TABLES + _TABLES_PER_THREAD)))
        sorting_bytes = max(rows, 1) * (32 if is_weighted else 8)  # Weights bring an order, and a copy in that order.
        self.sorted_at_once = min(later // sorting_bytes, plan.threads, outputs) if is_few else 0
        self.needs_readers_memory = not self.holds_scores or self.sorted_at_once * sorting_bytes > _SCORES_SHARE * spare

    def may_use_disk(self) -> bool:
        """Not on a cluster, whose tasks share no disk, nor where files take memory."""
        data = self._data
        index = (data.rows // data.batch_rows + len(data.shards)) * (_INDEX_BYTES + _PLACE_BYTES * self._outputs)
        if not self._is_local or index > _INDEX_SHARE * data.limit:
            return False
        try:
            folder = tempfile.gettempdir()
            return not is_in_memory(folder) and self._score_bytes <= shutil.disk_usage(folder).free / 2
        except OSError:  # No folder is writable.
            return False
