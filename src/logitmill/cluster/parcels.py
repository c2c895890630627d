"""What travels is pickled here, into parcels.

So Dask knows its true size, a merge cannot change what a retry will read, and a worker can check its version first.
"""

import io
import pickle
import re
import uuid
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from pyarrow import fs

from logitmill.engine.dataset import Dataset
from logitmill.errors import Error
from logitmill.kernels.columns import Array

_SECRET = re.compile(r"secret|token|password|(^|_)key$")


@dataclass(frozen=True)
class Parcel:
    """A pickle, and its arrays uncopied. By the name, a worker knows that it has unpacked this already."""

    content: bytes = field(repr=False)
    buffers: list[Array] = field(repr=False)
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __sizeof__(self) -> int:
        return len(self.content) + sum(buffer.nbytes for buffer in self.buffers)


def _refuse_keys(filesystem: Any) -> None:
    arguments = filesystem.__reduce__()[1]
    for options in (getattr(getattr(given, "fs", None), "storage_options", given) for given in arguments):
        if isinstance(options, dict) and any(_SECRET.search(name) and value for name, value in options.items()):
            raise Error(
                "The data's location was opened with a key or a password, and those are never sent to workers. Leave "
                "them out of the address, and give the client and every worker credentials through the environment."
            )


class _Packer(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        return "dataset" if isinstance(value, Dataset) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, pq.FileMetaData):  # Each worker needs few of the footers, and reads those itself.
            return type(None), ()
        if isinstance(value, fs.FileSystem):
            _refuse_keys(value)
        return NotImplemented


class _Unpacker(pickle.Unpickler):
    dataset: Dataset | None

    def persistent_load(self, _: Any) -> Dataset | None:
        return self.dataset


def pack(value: Any) -> Parcel:
    buffers: list[pickle.PickleBuffer] = []
    _Packer(file := io.BytesIO(), 5, buffer_callback=buffers.append).dump(value)
    return Parcel(file.getvalue(), [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])


def unpack(parcel: Parcel, dataset: Dataset | None = None) -> Any:
    """A copy of the value. Where that referred to the sender's dataset, it now refers to this one."""
    unpacker = _Unpacker(io.BytesIO(parcel.content), buffers=[buffer.copy() for buffer in parcel.buffers])
    unpacker.dataset = dataset
    return unpacker.load()
