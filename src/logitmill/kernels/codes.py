"""Loops over category codes, and over the byte strings that name their levels."""

import numpy as np

from logitmill.kernels.columns import Array
from logitmill.kernels.compiling import inlined, kernel, routine
from logitmill.kernels.simd import Pointer, load_word, prefetch, row

_WORD = 0xFFFFFFFF
_AHEAD = 32  # Keys, whose look-ups take about as long as one read from memory.


@kernel
def add_weights(codes: Array, sides: Array, weights: Array, out: Array) -> None:
    """Add each row's weight, or 1 if there are none, to out[lane, code], or with `sides`, to out[lane, code, side].

    Rows take turns among the lanes (1 or 4), so that a common level's additions do not queue up.
    """
    last = len(out) - 1
    for i in range(len(codes)):
        row(out, i & last)[2 * codes[i] + sides[i] if len(sides) else codes[i]] += weights[i] if len(weights) else 1.0


@kernel
def translate(codes: Array, lookup: Array, out: Array) -> None:
    values, given, whole = row(lookup, 0), row(codes, 0), len(codes) // 4 * 4
    for i in range(0, whole, 4):  # Four loads and then four stores, as a load waits for earlier stores.
        four = values[given[i]], values[given[i + 1]], values[given[i + 2]], values[given[i + 3]]
        translated = row(out, i)
        translated[0], translated[1], translated[2], translated[3] = four
    for i in range(whole, len(codes)):
        out[i] = values[given[i]]


@kernel
def vote(children: Array, parents: Array, weights: Array, leader: Array, lead: Array) -> None:
    """Boyer and Moore's majority vote for each child's parent. Empty weights count 1."""
    child_of, parent_of, leaders, leads = row(children, 0), row(parents, 0), row(leader, 0), row(lead, 0)
    for i in range(len(children)):
        ahead = child_of[min(i + 16, len(children) - 1)]
        prefetch(leaders, ahead)
        prefetch(leads, ahead)
        child, parent, weight = child_of[i], parent_of[i], weights[i] if len(weights) else 1.0
        held = leaders[child]
        margin = leads[child] + weight * (2 * (held == parent) - 1)
        leaders[child], leads[child] = held + (parent - held) * (margin < 0), abs(margin)


@inlined
def _rotate(word: int, bits: int) -> int:
    return (word << bits | word >> 32 - bits) & _WORD


@inlined
def _scramble(word: int) -> int:
    return _rotate(word * 0xCC9E2D51 & _WORD, 15) * 0x1B873593 & _WORD


@routine
def _murmur3(text: Pointer, length: int) -> int:
    """Austin Appleby's MurmurHash3, x86 32-bit, with seed 0."""
    state = tail = 0
    for i in range(0, length - 3, 4):
        word = text[i] | np.int64(text[i + 1]) << 8 | np.int64(text[i + 2]) << 16 | np.int64(text[i + 3]) << 24
        state = _rotate(state ^ _scramble(word), 13) * 5 + 0xE6546B64 & _WORD
    for i in range(length & 3):
        tail |= int(np.int64(text[(length & ~3) + i]) << 8 * i)
    state ^= _scramble(tail) ^ length
    state = (state ^ state >> 16) * 0x85EBCA6B & _WORD
    state = (state ^ state >> 13) * 0xC2B2AE35 & _WORD
    return state ^ state >> 16


@kernel
def hash_keys(offsets: Array, data: Array, out: Array) -> None:
    for k in range(len(out)):
        out[k] = _murmur3(row(data, offsets[k]), offsets[k + 1] - offsets[k])


@inlined
def _mixed(state: np.uint64, word: int) -> np.uint64:
    product = (state ^ np.uint64(word)) * np.uint64(0x9E3779B97F4A7C15)
    return product ^ product >> np.uint64(29)


@kernel
def mix_keys(offsets: Array, data: Array, out: Array) -> None:
    """A hash of 32 bits that is quicker, as it takes eight bytes at a time. Nothing that is stored may depend on it."""
    for k in range(len(out)):
        text, length = row(data, offsets[k]), offsets[k + 1] - offsets[k]
        state, tail = np.uint64(length), 0
        for i in range(0, length - 8, 8):
            state = _mixed(state, load_word(text, i))
        for i in range(length if length < 8 else 0):
            tail = tail << 8 | text[i]
        out[k] = _mixed(_mixed(state, load_word(text, length - 8) if length >= 8 else tail), 0) >> np.uint64(32)


@inlined
def _number(entry: int) -> int:
    return max(entry, 0) & _WORD >> 1


@inlined
def _place(entries: Pointer, mask: int, hashed: int, place: int) -> int:
    """The first place from this one on that is empty, or holds this hash."""
    while entries[place & mask] >= 0 and entries[place & mask] >> 31 != hashed >> 1:
        place += 1
    return place & mask


@inlined
def _is_key(number: int, starts: Pointer, known: Array, text: Pointer, length: int) -> bool:
    if starts[number + 1] - starts[number] != length:
        return False
    own, differences = row(known, starts[number]), 0
    for i in range(0, length - 7, 8):
        differences |= load_word(own, i) ^ load_word(text, i)
    for i in range(length & ~7, length):
        differences |= own[i] ^ text[i]
    return differences == 0


@kernel
def find_keys(
    index: Array,
    known_offsets: Array,
    known_data: Array,
    known: int,
    offsets: Array,
    data: Array,
    insert: bool,
    out: Array,
) -> int:
    """Write each key's number in an open-addressed index, or -1.

    An entry is a key's hash and then its number, 31 bits each, so that a collision seldom reads another key.
    With `insert`, new keys are appended, and there must be room. Returns the new number of keys.
    """
    mix_keys(offsets, data, out)
    mask, entries, starts, hashes = len(index) - 1, row(index, 0), row(known_offsets, 0), row(out, 0)
    for k in range(len(out)):
        # A look-up is three dependent reads, so each is started for a later key. Its likely number joins its hash.
        if k + 3 * _AHEAD < len(out):
            prefetch(entries, hashes[k + 3 * _AHEAD] & mask)
            likely = _number(entries[_place(entries, mask, hashes[k + 2 * _AHEAD], hashes[k + 2 * _AHEAD])])
            hashes[k + 2 * _AHEAD] |= likely << 32
            prefetch(starts, likely)
            prefetch(row(known_data, 0), starts[hashes[k + _AHEAD] >> 32])
        text, length = row(data, offsets[k]), offsets[k + 1] - offsets[k]
        hashed, likely = hashes[k] & _WORD, hashes[k] >> 32
        if likely < known and _is_key(likely, starts, known_data, text, length):
            hashes[k] = likely
            continue
        place = _place(entries, mask, hashed, hashed)
        while entries[place] >= 0 and not _is_key(_number(entries[place]), starts, known_data, text, length):
            place = _place(entries, mask, hashed, place + 1)
        if entries[place] < 0 and insert:
            room = row(known_data, starts[known])
            for i in range(length):
                room[i] = text[i]
            starts[known + 1], entries[place] = starts[known] + length, hashed >> 1 << 31 | known
            known += 1
        hashes[k] = _number(entries[place]) if entries[place] >= 0 else -1
    return known
