"""A hash of everything that decides what a kernel computes, used as its disk-cache key.

Numba's own cache watches one file's date, so an edit to a helper in another file goes unseen.
"""

import hashlib
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = {"numba", "llvmlite", "numpy", "scipy"}


@cache
def fingerprint(function: Callable[..., Any]) -> str:
    """Hash ``function`` with all the functions, constants and source files that it reaches.

    The loaded code is hashed as well as the files, so a file edited after it was imported
    cannot file old code under the new key.
    """
    digest = hashlib.sha256()
    for part in _parts(function, (), set()):
        digest.update(part + b"\0")
    return digest.hexdigest()


def _parts(value: Any, names: tuple[str, ...], seen: set[Any]) -> Iterator[bytes]:
    """Describe ``value``; ``names`` are those that the code which mentions it may look up on it."""
    if isinstance(value, ModuleType):
        yield _source(value.__name__)
        if not _is_library(value.__name__) and (value, names) not in seen:
            seen.add((value, names))
            for name in names:
                yield from _parts(vars(value).get(name), names, seen)
    elif isinstance(value, CodeType):
        yield value.co_code + repr(value.co_names).encode()
        yield from _parts(value.co_consts, names, seen)
    elif isinstance(value, np.ndarray):
        yield repr((value.dtype, value.shape)).encode() + value.tobytes()
    elif isinstance(value, tuple | frozenset):
        for item in value if isinstance(value, tuple) else sorted(value, key=repr):
            yield from _parts(item, names, seen)
    elif isinstance(value, bool | int | float | complex | str | bytes | np.generic):
        yield repr(value).encode()
    elif isinstance(value, type):
        yield repr((value.__qualname__, getattr(value, "_fields", ()))).encode() + _source(value.__module__)
    elif isinstance(inner := getattr(value, "__wrapped__", value), FunctionType) and inner not in seen:
        seen.add(inner)
        yield _source(inner.__module__)
        if not _is_library(inner.__module__):
            used = tuple(_names(inner.__code__))
            reached = [inner.__globals__.get(name) for name in used]
            reached += [cell.cell_contents for cell in inner.__closure__ or ()]
            yield from _parts((inner.__code__, inner.__defaults__, *reached), used, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES | sys.stdlib_module_names


@cache
def _source(module: str) -> bytes:
    """A library's version, or the hash of any other module's file."""
    if _is_library(module):
        package = sys.modules.get(module.partition(".")[0])
        return f"{module} {getattr(package, '__version__', '')}".encode()
    path = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    return hashlib.sha256(path.read_bytes()).digest() if path.is_file() else module.encode()
