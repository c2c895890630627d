"""Compile options, and a kernel cache that survives edits, damage and read-only folders."""

import contextlib
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numba
import numpy as np
from llvmlite import binding
from numba.core import caching, codegen, compiler

# No fastmath: the vector code fixes its own order of summation, and NaN checks stay.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True, "no_rewrites": True}

# Numba compiles a routine anew for each literal argument that it meets. These hide that one is a literal.
unspecialised: Any = np.int64
flag: Any = np.bool_

# Numba watches only the file that defines a kernel, not those of the functions that it calls.
_SOURCE_STAMP = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


class _CheckedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Damaged machine code would crash the process, so each entry carries a checksum."""

    def _save_data(self, name: str, data: Any) -> None:
        payload = self._dump(data)
        super()._save_data(name, (zlib.crc32(payload), payload))

    def _load_data(self, name: str) -> Any:
        checksum, payload = super()._load_data(name)
        if checksum != zlib.crc32(payload):
            raise OSError(f"damaged cache entry {name}")
        return pickle.loads(payload)


class _MachineCode(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Loads only what is needed to run. Parsing a kernel's bitcode would take ten times as long."""

    def rebuild(self, context: Any, payload: Any) -> Any:
        (name, kind, (code, bitcode)), description, *rest, _ = payload  # No routine needs its environment.
        symbols = binding.parse_assembly(f'@"{description.llvm_cpython_wrapper_name}" = global i8 0').as_bitcode()
        compiled = super().rebuild(context, ((name, kind, (code, symbols)), description, *rest, ()))
        # For a kernel that calls this one, and has yet to be compiled.
        compiled.library._get_module_for_linking = lambda: binding.parse_bitcode(bitcode)
        return compiled


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _MachineCode

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(self._cache_path, self._impl.filename_base, _SOURCE_STAMP)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The base class first loads all of Numba's typing rules. That takes longer than a small
        # fit, and finished code that allocates nothing does not need them.
        try:
            return self._load_overload(signature, context)
        except Exception:
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, data: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(signature, data)


class _Unfinished(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A routine's code, which is optimised and becomes machine code only as part of a kernel.

    Numba would do both for every routine, together with all that it calls, which doubles the time of compiling.
    """

    # Numba stores a function's environment in its machine code. There is none, and no routine needs one.
    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _RoutineCompiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        self.state.library = _Unfinished(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


ROUTINE_OPTIONS = {"no_cpython_wrapper": True, "pipeline_class": _RoutineCompiler, **_OPTIONS}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls, at its first use, and keep the result on disk."""
    compiled = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # No folder is writable: compile in every process.
        compiled._cache = _Cache(function)
    return cast(F, compiled)


def routine[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call."""
    return cast(F, numba.njit(**ROUTINE_OPTIONS)(function))


def inlined[F: Callable[..., Any]](function: F) -> F:
    """A routine that becomes part of its caller's loop."""
    return cast(F, numba.njit(forceinline=True, **ROUTINE_OPTIONS)(function))


def primitive(typer: Callable[..., Any]) -> Callable[..., Any]:
    """Define an operation by the LLVM instructions that it stands for."""
    return cast(Callable[..., Any], numba.extending.intrinsic(typer))
