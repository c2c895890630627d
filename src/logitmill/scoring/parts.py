"""Predictions from a cluster: a folder, with one Parquet file for each shard."""

import os
import re
import secrets
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

import pyarrow.parquet as pq
from distributed import get_worker

from logitmill.cluster.dataset import ClusterDataset
from logitmill.engine.dataset import Dataset
from logitmill.errors import Error
from logitmill.outputs import Path, atomic
from logitmill.scoring.encoder import Encoded, Surprises, warn_of_surprises

_PART = re.compile(r"part-\d+\.parquet")


def _check_replaceable(folder: str, shown: str, inputs: Iterable[str]) -> None:
    """The folder is replaced whole, so it may hold nothing but earlier predictions."""
    if not os.path.exists(folder):
        return
    if not os.path.isdir(folder):
        raise Error(f"Cannot write {shown}: it is a file, and a cluster writes a folder with one file for each shard.")
    if any(os.path.realpath(os.path.dirname(given)) == folder for given in inputs):
        raise Error(f"Cannot write {shown}: it holds the inputs.")
    for name in sorted(os.listdir(folder)):
        with suppress(OSError, ValueError):
            if _PART.fullmatch(name) and "prediction" in pq.read_schema(os.path.join(folder, name)).names:
                continue
        raise Error(f"Cannot write {shown}: it holds {name!r}, which is not from an earlier prediction.")


def _hidden_beside(folder: str) -> str:
    return os.path.join(os.path.dirname(folder), f".logitmill-{secrets.token_hex(8)}.tmp")


@contextmanager
def _replacing(path: Path, inputs: Iterable[str]) -> Iterator[str]:
    """A new folder that takes the place of `path` if the block ends without an error. No reader sees a mix."""
    folder, shown = os.path.realpath(os.path.expanduser(path)), repr(os.fspath(path))
    new, discarded = _hidden_beside(folder), _hidden_beside(folder)
    try:
        _check_replaceable(folder, shown, inputs)
        os.mkdir(new)
        yield new
        _check_replaceable(folder, shown, inputs)
        if os.path.exists(folder):
            shutil.copymode(folder, new)
            os.rename(folder, discarded)
        os.rename(new, folder)
    except OSError as error:
        raise Error(f"Cannot write {shown}: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):  # Under another name, it gets no more files from tasks that are still running.
            os.rename(new, discarded)
        shutil.rmtree(discarded, ignore_errors=True)


@dataclass(frozen=True)
class _PartWriter:
    """A task that runs twice writes the same file twice, each time whole."""

    folder: str
    table: Callable[[Encoded], Any]
    writer: Callable[[IO[bytes]], Any]

    def of(self, data: Dataset, number: int) -> Surprises:
        if not os.path.isdir(self.folder):
            raise Error(
                f"The worker at {get_worker().address} cannot see the folder {os.path.dirname(self.folder)!r}. "
                "Predictions must go to storage that the client and every worker share."
            )
        surprises, digits = Surprises(), max(len(str(len(data.shards) - 1)), 5)
        with atomic(os.path.join(self.folder, f"part-{number:0{digits}}.parquet")) as file, self.writer(file) as writer:
            for item in data.items(number, data.hold_ceiling):
                surprises.update(item.surprises)
                writer.write_table(self.table(item))
                del item
        return surprises

    def merge(self, left: Surprises, right: Surprises) -> Surprises:
        return left + right


def write_parts(data: Dataset, table: Callable[[Encoded], Any], writer: Callable[[IO[bytes]], Any], path: Path) -> int:
    """The files' names sort in the order of the rows. Returns the number of rows."""
    assert isinstance(data, ClusterDataset)
    with _replacing(path, data.source.paths) as folder:
        surprises = data.run(_PartWriter(folder, table, writer))
        if surprises is None:  # There are no rows, but a reader still needs the columns.
            with atomic(os.path.join(folder, "part-00000.parquet")) as file:
                writer(file).close()
    warn_of_surprises(Counter(dict(sorted((surprises or {}).items()))))
    return data.rows
