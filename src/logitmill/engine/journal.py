"""Checkpoints, as a journal of what each pass returned.

A fit is deterministic, so running it again on the recorded results brings every solver back to
the same state, bit for bit, without reading any data and without any solver knowing.
"""

import fcntl
import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from logitmill.archive import NewerVersionError, read_archive, write_archive
from logitmill.errors import Error
from logitmill.outputs import atomic

T = TypeVar("T")

_KIND, VERSION = "logitmill checkpoint", 1
_MANIFEST = "manifest.zip"


def digest(parts: Iterable[Any]) -> str:
    """A short name for some arrays and plain values."""
    summary = hashlib.sha256()
    for part in parts:
        summary.update(part.tobytes() if hasattr(part, "tobytes") else repr(part).encode())
    return summary.hexdigest()[:24]


class Journal:
    """Records nothing."""

    def remember(
        self, question: Callable[[], Iterable[Any]], compute: Callable[[], T], types: Iterable[type] = ()
    ) -> T:
        """The next result: from the record if that answers the same question, and otherwise computed.

        `types` lists the dataclasses in the result.
        """
        return compute()

    def settle(self, name: str, choice: T) -> T:
        """A choice that depends on the memory at hand, made once for all runs."""
        return self.remember(lambda: [name], lambda: choice)

    def close(self) -> None:
        pass


class FolderJournal(Journal):
    def __init__(self, folder: str | os.PathLike[str], data: dict[str, Any], settings: dict[str, str]) -> None:
        self._folder, self._next = Path(folder).expanduser(), 0
        self._name = repr(os.fspath(folder))
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds a sample of the rows.
            self._lock = os.open(self._folder, os.O_RDONLY)
        except OSError as error:
            raise Error(f"Cannot use {self._name} as the checkpoint folder: {error.strerror}.") from error
        try:
            self._claim({"data": data, "settings": settings})
        except BaseException:
            self.close()
            raise

    def _claim(self, manifest: dict[str, Any]) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"Another fit is using the checkpoint {self._name}.") from None
        for stale in self._folder.glob(".logitmill-*.tmp"):
            stale.unlink()
        self._identity = digest([manifest])
        earlier = self._read(_MANIFEST, ())
        if earlier is None:  # Each record names its fit too, so they outlive a torn manifest safely.
            self._write(_MANIFEST, manifest)
            return
        for part, what in (("data", "other data"), ("settings", "other settings")):
            was, now = earlier[part], manifest[part]
            for key in sorted(key for key in was.keys() | now.keys() if was.get(key) != now.get(key))[:1]:
                change = f"{key} was {was.get(key)} and is now {now.get(key)}"
                if part == "data":
                    change = f"{key} {'is new' if key not in was else 'is gone' if key not in now else 'has changed'}"
                raise Error(f"The checkpoint {self._name} is from {what}: {change}. Delete it, or use another folder.")

    def _read(self, name: str, types: Iterable[type]) -> Any:
        try:
            return read_archive(self._folder / name, _KIND, VERSION, types)
        except NewerVersionError as error:
            raise Error(f"The checkpoint {self._name} {error}. Upgrade logitmill.") from None
        except Exception:  # Absent or torn: either way, the fit goes on from the record before.
            return None

    def _write(self, name: str, content: Any) -> None:
        with atomic(self._folder / name) as file:
            write_archive(file, _KIND, VERSION, content)

    def remember(
        self, question: Callable[[], Iterable[Any]], compute: Callable[[], T], types: Iterable[type] = ()
    ) -> T:
        name, key = f"record-{self._next:06}.zip", digest([self._identity, *question()])
        self._next += 1
        record = self._read(name, types)
        if record is None or record["question"] != key:
            record = {"question": key, "answer": compute()}
            self._write(name, record)
        answer: T = record["answer"]
        return answer

    def close(self) -> None:
        os.close(self._lock)
