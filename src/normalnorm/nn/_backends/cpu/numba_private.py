"""The undocumented parts of Numba that the kernels rely on, each with the reason.

``tests/nn/backends/cpu/test_installation.py`` fails when one of them goes.
"""

import contextlib
import functools
import gc
import hashlib
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from normalnorm._progress import in_notebook, progress_bar


class _LinkOnlyLibrary(JITCodeLibrary):
    """A helper's LLVM code, which is only ever linked into a kernel and optimized there."""

    def _optimize_functions(self, module: Any) -> None:
        pass

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _HelperCompiler(Compiler):
    """Compiles a helper to LLVM code and no further, which saves two fifths of a cold start.

    Numba would optimize each of a hundred helpers and make its machine code, which nothing calls.
    """

    def compile_extra(self, func: Any) -> Any:
        context = self.state.targetctx = self.state.targetctx.subtarget()
        self.state.library = _LinkOnlyLibrary(context.codegen(), func.__qualname__)
        # Numba indexes a function by its entry point, so each needs a distinct built-in as one.
        context.get_executable = lambda *_: [].copy
        return super().compile_extra(func)


#: A kernel's helpers compile faster with no C entry point, reference counts or array rewrites.
HELPER_OPTIONS = {
    "pipeline_class": _HelperCompiler,
    "no_cfunc_wrapper": True,
    "_nrt": False,
    "no_rewrites": True,
}

_NOTICE = "normalnorm is compiling its CPU kernels. This takes some seconds, the first time only."


def compile_callback(function: Any, signature: Any, **options: Any) -> Any:
    """Return ``numba.cfunc`` of a function, whose qualified name must be unique to its code.

    Numba trusts its cache, where damaged machine code crashes the process, and has no public way
    to check it. So this finds the function's files, and deletes any that fail a stored checksum.
    """
    name = function.__qualname__
    try:
        folder = Path(str(numba.njit(cache=True)(function).stats.cache_path))
        checksum, pattern = folder / f"{name}.sha256", f"*.{name}-*.nb[ic]"
        stored = checksum.read_bytes() if checksum.exists() else b""
        if stored != digest(folder.glob(pattern)).encode():
            for path in folder.glob(pattern):
                path.unlink(missing_ok=True)
        with contextlib.nullcontext() if any(folder.glob(pattern)) else _compiling():
            callback = numba.cfunc(signature, cache=True, **options)(function)
    except (OSError, RuntimeError):  # There is no folder to write in, or no room in it.
        with _compiling():
            return numba.cfunc(signature, **options)(function)
    if not callback.cache_hits:
        with contextlib.suppress(OSError):
            checksum.write_text(digest(folder.glob(pattern)))
    return callback


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """Say that kernels are compiling: in a notebook while it lasts, and elsewhere once.

    The garbage collector waits meanwhile, since its passes over Numba's objects are slow.
    """
    collecting = gc.isenabled()
    gc.disable()
    try:
        with progress_bar(bar_format=_NOTICE) if in_notebook() else _print_once():
            yield
    finally:
        if collecting:
            gc.enable()


@functools.cache
def _print_once() -> contextlib.AbstractContextManager[Any]:
    print(_NOTICE, file=sys.stderr)
    return contextlib.nullcontext()


def digest(paths: Iterable[Path]) -> str:
    """Return the SHA-256 of some files' contents."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(paths))).hexdigest()
