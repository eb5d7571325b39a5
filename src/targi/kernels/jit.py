"""The decorators that compile this package's Numba kernels, and the on-disk cache of compiled code."""

# The Numba classes that this module extends have no annotations.
# mypy: allow-untyped-calls

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import cast

import numba
from numba.core import event
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.core.runtime.nrt import rtsys

from targi.files import PACKAGE_DIRECTORY, hash_sources

KERNELS_DIRECTORY = PACKAGE_DIRECTORY / "kernels"  # any kernel may call the primitives in it
SUBROUTINE_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}


def jit_kernel[FunctionT: Callable[..., object]](function: FunctionT, **options: object) -> FunctionT:
    """Compile a function that Python calls. It releases the GIL, and is cached on disk if a directory is writable.

    Args:
        function: The function to compile on its first call.
        options: Further options of `numba.njit`.
    """
    dispatcher = _create_dispatcher(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    with suppress(RuntimeError):  # neither the package directory nor the home directory is writable
        dispatcher._cache = SourceHashCache(function)  # type: ignore[attr-defined]
    return dispatcher


def jit_subroutine[FunctionT: Callable[..., object]](function: FunctionT, **options: object) -> FunctionT:
    """Compile a function that only kernels call.

    Reference counting is disabled, because threads would contend for the counters. The function can therefore
    neither allocate nor return an array.
    """
    return _create_dispatcher(function, pipeline_class=LinkOnlyCompiler, **SUBROUTINE_OPTIONS, **options)


def jit_inline[FunctionT: Callable[..., object]](function: FunctionT) -> FunctionT:
    """Compile a small subroutine, as `jit_subroutine` does, and inline it into every caller."""
    return jit_subroutine(function, forceinline=True)


def _create_dispatcher[FunctionT: Callable[..., object]](function: FunctionT, **options: object) -> FunctionT:
    """Apply `numba.njit`, whose stubs omit several options, and keep the function's static signature."""
    njit = cast(Callable[..., Callable[[FunctionT], FunctionT]], numba.njit)
    return njit(**options)(function)


def needs_compilation(kernel: Callable[..., object]) -> bool:
    """Return whether a kernel has a writable cache, but no code in memory or in that cache for this processor."""
    cache = getattr(kernel, "_cache", None)
    is_uncompiled = isinstance(kernel, Dispatcher) and not kernel.overloads
    return is_uncompiled and isinstance(cache, SourceHashCache) and cache.is_empty()


@contextmanager
def report_compilation(package: str, progress: Callable[[int, int], None]) -> Iterator[None]:
    """Call `progress(compiled_count, total)` whenever a function of the imported modules of `package` is compiled."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(package)]
    functions = {value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)}

    class CompilationListener(event.Listener):
        def on_start(self, _: event.Event) -> None:
            pass

        def on_end(self, _: event.Event) -> None:
            progress(sum(bool(function.overloads) for function in functions), len(functions))

    with event.install_listener("numba:compile", CompilationListener()):
        yield


class LinkOnlyLibrary(JITCodeLibrary):
    """LLVM IR that is only linked into callers, and gets no machine code of its own.

    Numba otherwise optimises each function together with all its callees and generates code for the result, so the
    innermost subroutines are compiled once for each level of the call tree.
    """

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # stores the copy that callers link
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"  # the code generator skips such functions
        super()._finalize_final_module()


class LinkOnlyCompiler(Compiler):
    """Numba's compiler pipeline, with a `LinkOnlyLibrary` as its output."""

    def compile_extra(self, function: Callable[..., object]) -> object:
        self.state.library = LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class SourceHashCache(FunctionCache):
    """A kernel's cache, which is invalidated by a change to any source file that the kernel can call into.

    Numba's cache checks only the file that defines the kernel. This one hashes the kernel's subpackage and
    `KERNELS_DIRECTORY`. It also treats a corrupt or unwritable cache file as a cache miss.
    """

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        source_path = Path(inspect.getfile(function)).resolve()
        if PACKAGE_DIRECTORY in source_path.parents:
            source_root = PACKAGE_DIRECTORY / source_path.relative_to(PACKAGE_DIRECTORY).parts[0]
        else:
            source_root = source_path.parent
        source_hashes = hash_sources(source_root), hash_sources(KERNELS_DIRECTORY)
        self._cache_file = KeyCheckedCacheFile(self._cache_path, self._impl.filename_base, source_hashes)

    def is_empty(self) -> bool:
        """Return whether the cache holds no valid code for this processor."""
        processor = cpu_target.target_context.codegen().magic_tuple()
        try:
            return all(key[1] != processor for key in self._cache_file._load_index())
        except Exception:  # a corrupt pickle can raise any exception
            return True

    def load_overload(self, signature: object, context: BaseContext) -> object:
        rtsys.initialize(context)  # all that cached code needs; the base method also imports the entire compiler
        try:
            return self._load_overload(signature, context)
        except Exception:  # a corrupt pickle can raise any exception
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: object, compile_result: object) -> None:
        with suppress(Exception):  # the kernel still runs, from memory
            super().save_overload(signature, compile_result)


class KeyCheckedCacheFile(IndexDataCacheFile):
    """Cache files that store their key and source hashes, which are checked on loading.

    Numba numbers a kernel's data files without a lock. Two processes that compile the kernel for different argument
    types can choose the same number, and one would later load the other's code.
    """

    def save(self, key: object, data: object) -> None:
        super().save(key, (key, self._source_stamp, data))

    def load(self, key: object) -> object:
        entry = super().load(key)
        return entry[2] if entry and entry[:2] == (key, self._source_stamp) else None
