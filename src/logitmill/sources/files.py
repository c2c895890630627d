"""From paths, folders, globs and URIs to a list of data files."""

import glob
import os
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyarrow import fs

from logitmill.errors import Error, listed, nearest

RETRY_DELAYS = (0.2, 0.5, 1.5, 4.0)  # Seconds, for a remote fault that may pass.
_URI = re.compile(r"[a-zA-Z][\w+.-]+://")
_NOT_DATA = re.compile(r"(readme|license|licence).*|.*\.(md|json|crc|ya?ml|html|log|model)|.*_\$folder\$", re.I)
_TABLE_FORMATS = {
    "_delta_log": ("a Delta Lake", "deltalake.DeltaTable(path).to_pyarrow_dataset().scanner().to_reader()"),
    ".hoodie": ("a Hudi", "pyarrow.Table.from_batches(hudi.HudiTable(path).read_snapshot())"),
    "metadata": ("an Iceberg", "catalog.load_table(name).scan().to_arrow_batch_reader(), with pyiceberg"),
}


@dataclass(frozen=True)
class File:
    filesystem: Any = field(repr=False)
    path: str
    name: str  # Quoted, for messages. It never holds credentials.
    size: int
    modified: int | None
    keys: dict[str, Any]  # Partition keys. Those from a path are text or None, and a dataset's are Arrow scalars.
    distant_keys: dict[str, Any]  # Keys in the part of the path that the user spelled out.

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def check_unchanged(self) -> None:
        now = self.filesystem.get_file_info(self.path)
        if now.type != fs.FileType.File:
            raise Error(f"{self.name} has vanished since it was first listed.")
        if (now.size, now.mtime_ns) != (self.size, self.modified):
            raise Error(
                f"{self.name} has changed since it was first listed. Run again once it is no longer written to."
            )


def may_pass(filesystem: Any, error: Exception) -> bool:
    lasting = FileNotFoundError | PermissionError
    return (
        not isinstance(filesystem, fs.LocalFileSystem) and isinstance(error, OSError) and not isinstance(error, lasting)
    )


def retrying[T](filesystem: Any, action: Callable[[], T]) -> T:
    for delay in RETRY_DELAYS:
        try:
            return action()
        except OSError as error:
            if not may_pass(filesystem, error):
                raise
            time.sleep(delay)
    return action()


def _hive_keys(folders: Iterable[str]) -> dict[str, Any]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder[1:])
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


def _refuse_table_format(filesystem: Any, folder: str, shown: Callable[[str], str]) -> None:
    """Such a table keeps files that its log has superseded."""
    for marker, (kind, stream) in _TABLE_FORMATS.items():
        if filesystem.get_file_info(f"{folder}/{marker}").type != fs.FileType.Directory:
            continue
        inside = filesystem.get_file_info(fs.FileSelector(f"{folder}/{marker}")) if marker == "metadata" else None
        if inside is None or any(".metadata.json" in info.base_name for info in inside):
            raise Error(
                f"{shown(folder)} is {kind} table. Read as plain Parquet, it would include deleted and superseded "
                f"rows. From Python, pass the table's own Arrow stream: {stream}."
            )


def _glob_pattern(pattern: str) -> re.Pattern[str]:
    """A match, or anything in a folder that matches. `*` stays within a folder, and `**` does not."""
    special = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = re.split(r"(\*\*/|\*\*|\*|\?|\[[^]/]+\])", pattern.rstrip("/"))
    translated = (special.get(p, p.replace("[!", "[^", 1)) if k % 2 else re.escape(p) for k, p in enumerate(parts))
    return re.compile("".join(translated) + "(?:/.*)?")


def _resolve(given: str) -> tuple[Any, str, Callable[[str], str]]:
    """The file system, the path on it, and how to show a path there."""
    if not _URI.match(given):
        path = os.path.abspath(os.path.expanduser(given))
        return (
            fs.LocalFileSystem(),
            path,
            lambda other: repr(other if os.path.isabs(given) else os.path.relpath(other)),
        )
    scheme = urlsplit(given).scheme
    try:
        try:
            filesystem, path = fs.FileSystem.from_uri(given)
        except pa.ArrowInvalid:
            import fsspec

            remote, path = fsspec.url_to_fs(given)
            filesystem = fs.PyFileSystem(fs.FSSpecHandler(remote))
    except (ImportError, OSError, ValueError) as error:
        # The library's message may quote the URI, and with it a key.
        raise Error(
            f"Cannot open a {scheme}:// location ({type(error).__name__}). Check the address and its options. "
            "Schemes that pyarrow lacks need fsspec and its driver for them."
        ) from None
    return filesystem, path.rstrip("/"), lambda other: repr(f"{scheme}://{other}")


def _possible_tables(files: list[File], path: str) -> set[PurePosixPath]:
    """The folders that could be the root of a table that owns one of the files."""
    folders = {PurePosixPath(file.path).parent for file in files}
    if files[0].is_local:
        return folders.union(*(folder.parents for folder in folders))
    # Each look at a remote folder takes requests, and those far above the data may be forbidden.
    tables = set() if glob.has_magic(path) else {PurePosixPath(path)}
    for folder in folders:
        while "=" in folder.name:
            folder = folder.parent
        tables |= {folder, folder.parent} if folder.name == "data" and folder.parent.name else {folder}
    return tables


def _expand(given: str, cleared: set[PurePosixPath]) -> list[File]:
    """`cleared` gathers the folders that are known not to be tables."""
    filesystem, path, shown = _resolve(given)
    try:
        files = retrying(filesystem, lambda: _list(filesystem, path, shown))
        # A shell expands table/*.parquet to a list, so files named one by one are checked too. A lone URI is not.
        if files[0].is_local or files[0].path != path:
            for folder in sorted(_possible_tables(files, path) - cleared):
                retrying(filesystem, partial(_refuse_table_format, filesystem, str(folder), shown))
                cleared.add(folder)
        return files
    except OSError as error:
        raise Error(f"Cannot read {shown(path)}: {error}") from error


def _list(filesystem: Any, path: str, shown: Callable[[str], str]) -> list[File]:
    info, root = filesystem.get_file_info(path), PurePosixPath(path)
    if info.type == fs.FileType.File:
        return [File(filesystem, path, shown(path), info.size, info.mtime_ns, {}, _hive_keys(root.parent.parts))]
    pattern = _glob_pattern(path) if info.type == fs.FileType.NotFound and glob.has_magic(path) else None
    while pattern and filesystem.get_file_info(str(root)).type != fs.FileType.Directory and root != root.parent:
        root = root.parent
    if info.type != fs.FileType.Directory and pattern is None:
        beside = filesystem.get_file_info(fs.FileSelector(str(root.parent), allow_not_found=True))
        hint = f" The nearest names are {listed(nearest(root.name, [i.base_name for i in beside]))}." if beside else ""
        raise Error(f"{shown(path)} does not exist.{hint}")
    files = []
    for entry in sorted(_walk(filesystem, path, str(root), pattern), key=lambda entry: entry.path):
        *folders, name = entry.path[len(str(root)) :].strip("/").split("/")
        is_hidden = any(part[0] == "." or (part[0] == "_" and "=" not in part) for part in (*folders, name))
        if not is_hidden and not _NOT_DATA.fullmatch(name):
            keys = _hive_keys(folders), _hive_keys(root.parts)
            files.append(File(filesystem, entry.path, shown(entry.path), entry.size, entry.mtime_ns, *keys))
    if not files:
        _refuse_table_format(filesystem, str(root), shown)
        raise Error(f"There are no data files in {shown(path)}.")
    return files


def _walk(filesystem: Any, path: str, root: str, pattern: re.Pattern[str] | None) -> list[Any]:
    if pattern and isinstance(filesystem, fs.LocalFileSystem):  # Its root may be a tree too large to list.
        matches = filesystem.get_file_info(glob.glob(glob.escape(root) + path[len(root) :], recursive=True))
        inside = [_walk(filesystem, "", match.path, None) for match in matches if match.type == fs.FileType.Directory]
        entries = list({entry.path: entry for entries in (matches, *inside) for entry in entries}.values())
    else:
        entries = filesystem.get_file_info(fs.FileSelector(root, recursive=True))
        entries = [entry for entry in entries if pattern is None or pattern.fullmatch(entry.path)]
    return [entry for entry in entries if entry.type == fs.FileType.File]


def find_files(given: Any) -> list[File]:
    """In the order given, and by path within a folder or glob."""
    if isinstance(given, str | os.PathLike):
        return _expand(os.fspath(given), set())
    cleared: set[PurePosixPath] = set()
    files = [file for each in given for file in _expand(os.fspath(each), cleared)]
    if not files:
        raise Error("The list of files is empty.")
    first = files[0].distant_keys  # Among paths that are listed one by one, a key that varies is a column.
    varying = [key for key in first if any(file.distant_keys.get(key, first[key]) != first[key] for file in files)]
    for file in files:
        file.keys.update({key: file.distant_keys[key] for key in varying if key in file.distant_keys} | file.keys)
    return files


def dataset_files(dataset: Any) -> list[File]:
    """The files of a pyarrow dataset, on its own file system and with its own partition keys."""
    from pyarrow.dataset import get_partition_keys

    filesystem, schema, files = dataset.filesystem, dataset.schema, []
    for fragment, info in zip(dataset.get_fragments(), filesystem.get_file_info(dataset.files), strict=True):
        values = get_partition_keys(fragment.partition_expression)
        keys = {key.name: pa.scalar(values[key.name], key.type) for key in schema if key.name in values}
        files.append(File(filesystem, info.path, repr(info.path), info.size, info.mtime_ns, keys, {}))
    return files
