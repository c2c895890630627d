"""Each row's largest contributions to its margin.

An *owner* is a column of the data. Its contribution is the sum over its slots of coefficient times
value, less its *baseline*, which is that sum at the training means. `best` and `best_owners` are
[ranks, rows], from the largest in size. Of two that are equally large, the earlier owner comes first.
"""

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.kernels.compiling import flag, inlined, kernel, routine, unspecialised
from logitmill.kernels.simd import Pointer, pointer, row
from logitmill.kernels.tiles import FIRST_TERM, TILE, Tile, next_tile

NO_OWNER = np.iinfo(np.int32).max


@routine
def _offer(values: Pointer, owners: Pointer, count: int, best: Array, best_owners: Array, first: int) -> None:
    """Sink a candidate for each of `count` rows through the ranks. Without branches, the loop vectorises."""
    for rank in range(len(best)):
        held, held_owners = row(best[rank], first), row(best_owners[rank], first)
        for i in range(count):
            new, old, new_owner, old_owner = values[i], held[i], owners[i], held_owners[i]
            wins = (abs(new) > abs(old)) | ((abs(new) == abs(old)) & (new_owner < old_owner))
            held[i], values[i] = (new if wins else old), (old if wins else new)
            held_owners[i], owners[i] = (new_owner if wins else old_owner), (old_owner if wins else new_owner)


@inlined
def _add_dense(numbers: Pointer, coef: Array, slot: int, outputs: Pointer, count: int, values: Pointer) -> None:
    if len(coef) == 1:
        weight = coef[0, slot]
        for i in range(count):
            values[i] += weight * numbers[i]
    else:
        for i in range(count):
            values[i] += coef[outputs[i], slot] * numbers[i]


@inlined
def _start(owner: int, baselines: Array, outputs: Pointer, count: int, values: Pointer, owners: Pointer) -> None:
    if len(baselines) == 1:
        baseline = baselines[0, owner]
        for i in range(count):
            values[i], owners[i] = -baseline, owner
    else:
        for i in range(count):
            values[i], owners[i] = -baselines[outputs[i], owner], owner


@kernel
def rank_contributions(
    tile: Tile,
    table: Array,
    frame: Array,
    coef: Array,
    outputs: Array,
    slot_owners: Array,
    baselines: Array,
    dense_slots: Array,
    absent_order: Array,
    last_row: Array,
    value_room: Array,
    owner_room: Array,
    best: Array,
    best_owners: Array,
) -> None:
    """Fill `best`, which starts as zeros, and `best_owners`, which starts as NO_OWNER.

    `outputs` says which row of `coef` and of `baselines` each row takes. `dense_slots` is sorted by
    owner. `absent_order` lists, for each output, the owners of sparse slots from the largest
    baseline, which is all that they contribute to a row without them. `last_row` starts as -1.
    """
    rows, values, owners, one = len(outputs), row(value_room, 0), row(owner_room, 0), unspecialised(1)
    for first in range(0, rows, TILE):
        count = next_tile(tile, table, frame, unspecialised(0), first, rows, flag(False))
        output = row(outputs, first)
        for place in range(len(dense_slots)):
            slot = dense_slots[place]
            if place == 0 or slot_owners[dense_slots[place - 1]] != slot_owners[slot]:
                _start(slot_owners[slot], baselines, output, count, values, owners)
            _add_dense(row(tile.numbers, FIRST_TERM + slot - 1), coef, slot, output, count, values)
            if place + 1 == len(dense_slots) or slot_owners[dense_slots[place + 1]] != slot_owners[slot]:
                _offer(values, owners, count, best, best_owners, first)
        for column in range(len(tile.slots)):
            slots = row(tile.slots, column)
            _start(slot_owners[slots[0]], baselines, output, count, values, owners)
            for i in range(count):
                values[i] += coef[output[i], slots[i]]
            _offer(values, owners, count, best, best_owners, first)
        for i in range(min(count, len(tile.spans))):
            sparse, entries = pointer(tile.spans[i, 0], np.int32), pointer(tile.spans[i, 1], np.float64)
            k, size, absent = output[i], tile.spans[i, 2], 0
            for e in range(size):
                owner = slot_owners[sparse[e]]
                if last_row[owner] != first + i:
                    values[0], owners[0], last_row[owner] = -baselines[k, owner], owner, first + i
                values[0] += coef[k, sparse[e]] * entries[e]
                if e + 1 == size or slot_owners[sparse[e + 1]] != owner:
                    _offer(values, owners, one, best, best_owners, first + i)
            for place in range(absent_order.shape[1]):
                owner = absent_order[k, place]
                if absent == len(best):
                    break
                if last_row[owner] != first + i:
                    values[0], owners[0], absent = -baselines[k, owner], owner, absent + 1
                    _offer(values, owners, one, best, best_owners, first + i)
