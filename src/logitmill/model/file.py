"""The model file, as docs/model-file.md describes it."""

import io
import os
from typing import IO

from logitmill.archive import NewerVersionError, read_archive, write_archive
from logitmill.encoding.classes import Classes
from logitmill.encoding.features import Features
from logitmill.encoding.layout import ENCODING_TYPES
from logitmill.errors import Error
from logitmill.model.parts import Model, PenaltyPath, Record, Step
from logitmill.model.statistics import Likelihood, Uncertainty
from logitmill.outputs import Path, atomic
from logitmill.solvers.options import GD, SGD

_KIND, VERSION = "logitmill model", 1
TYPES = (*ENCODING_TYPES, Classes, Model, Record, Step, PenaltyPath, Likelihood, Uncertainty, Features, GD, SGD)
_LONGEST_REASON = 200


def save_model(model: Model, path: Path, inputs: tuple[str, ...] = ()) -> None:
    with atomic(path, inputs) as file:
        write_archive(file, _KIND, VERSION, model)


def load_model(path: Path) -> Model:
    name = repr(os.fspath(path))
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return _read(file, name)
    except OSError as error:
        raise Error(f"Cannot read the model {name}: {error.strerror}.") from error


def to_bytes(model: Model) -> bytes:
    write_archive(file := io.BytesIO(), _KIND, VERSION, model)
    return file.getvalue()


def from_bytes(content: bytes) -> Model:
    return _read(io.BytesIO(content), "in this pickle")


def _read(file: IO[bytes], name: str) -> Model:
    from logitmill.model.checks import checked_model

    try:
        return checked_model(read_archive(file, _KIND, VERSION, TYPES, has_ranges=False))
    except NewerVersionError as error:
        raise Error(f"The model {name} {error}. Upgrade logitmill.") from None
    except Exception as error:
        reason = repr(error)[:_LONGEST_REASON]
        raise Error(f"{name} is not a logitmill model, or it is damaged ({reason}).") from error
