"""Keep batches outside the memory allocators: tightly packed in memory, or in a private file."""

import os
import pickle
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from logitmill.sources.blocks import new_block

_ALIGNMENT = 64
_SKIM_BYTES = 1 << 20


def _flatten(item: Any) -> tuple[list[memoryview], list[int]]:
    """An item's pickle and then its arrays, uncopied, and where each would start in one block."""
    buffers: list[pickle.PickleBuffer] = []
    parts = [
        memoryview(pickle.dumps(item, 5, buffer_callback=buffers.append)),
        *(buffer.raw() for buffer in buffers),
    ]
    starts = [0]
    for part in parts:
        starts.append(starts[-1] - part.nbytes // -_ALIGNMENT * _ALIGNMENT)
    return parts, starts


def _rebuild(block: Any, starts: list[int], sizes: list[int]) -> Any:
    # Only what this process pickled is ever unpickled: no other can open a file that has no name.
    header, *buffers = (memoryview(block)[start : start + size] for start, size in zip(starts, sizes, strict=False))
    return pickle.loads(header, buffers=buffers)


def packed[T](item: T) -> T:
    """A copy in one block of its own. It takes just its size, and dropping it frees all of that."""
    parts, starts = _flatten(item)
    block = new_block(starts[-1])
    for part, start in zip(parts, starts, strict=False):
        block[start : start + part.nbytes] = np.frombuffer(part, np.uint8)
    copy: T = _rebuild(block, starts, [part.nbytes for part in parts])
    return copy


@dataclass(frozen=True, slots=True)
class Filed:
    """An item in a spool's file, which starts with the sizes of its parts."""

    file: IO[bytes]
    offset: int
    parts: int
    nbytes: int

    @property
    def place(self) -> tuple[int, int, int]:
        """What `Spool.load` takes."""
        return self.offset, self.parts, self.nbytes

    def load(self) -> Any:
        block, done = new_block(self.nbytes), 0
        while done < self.nbytes:
            count = os.preadv(self.file.fileno(), [block[done:].data], self.offset + done)
            if not count:
                raise OSError("a temporary file is shorter than what was written to it")
            done += count
        starts, sizes = block[: 16 * self.parts].view(np.int64).reshape(2, -1).tolist()
        return _rebuild(block, starts, sizes)

    def skim(self) -> None:
        """Read it without keeping it, which takes as long as loading and no memory."""
        room = [bytearray(_SKIM_BYTES)]
        for start in range(0, self.nbytes, _SKIM_BYTES):
            os.preadv(self.file.fileno(), room, self.offset + start)


def restored(item: Any) -> Any:
    return item.load() if isinstance(item, Filed) else item


class Spool:
    """A temporary file with no name. Only this user could read it, and it goes when the process does."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self.nbytes = 0

    def write(self, item: Any) -> Filed:
        """Raises OSError if the disk is full. Threads may write at once."""
        parts, starts = _flatten(item)
        shift = -(16 * len(parts) // -_ALIGNMENT) * _ALIGNMENT
        starts = [start + shift for start in starts]
        index = np.array([starts[:-1], [part.nbytes for part in parts]], np.int64).tobytes()
        with self._lock:
            self._file = self._file or tempfile.TemporaryFile(prefix="logitmill-", buffering=0)  # noqa: SIM115
            offset, self.nbytes = self.nbytes, self.nbytes + starts[-1]
        pieces = [(memoryview(index), 0), *zip(parts, starts, strict=False)]
        for part, start in pieces:
            done = 0
            while done < part.nbytes:
                done += os.pwrite(self._file.fileno(), part[done:], offset + start + done)
        end = max(start + part.nbytes for part, start in pieces if part.nbytes)
        return Filed(self._file, offset, len(parts), end)

    def load(self, place: Sequence[int]) -> Any:
        assert self._file is not None
        return Filed(self._file, *place).load()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file, self.nbytes = None, 0
