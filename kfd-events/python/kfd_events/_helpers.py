"""The parts of the profiler that are about Python's own objects. The native module calls them."""

from __future__ import annotations

import atexit
import contextlib
import functools
import inspect
import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from kfd_events._native import Profiler

_profilers: weakref.WeakSet[Profiler] = weakref.WeakSet()


def close_at_exit(profiler: Profiler) -> None:
    """The interpreter does not promise to free an object, and a recording needs its end."""
    _profilers.add(profiler)


@atexit.register
def _close_all() -> None:
    with contextlib.ExitStack() as stack:
        for profiler in list(_profilers):
            stack.callback(profiler.close)


def forget_at_exit(profiler: Profiler) -> None:
    """A profiler that was closed has already told of any failure."""
    _profilers.discard(profiler)


def decorate(profiler: Profiler, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(function):
        raise TypeError("a region can only decorate a function")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("calling a generator runs none of it: use `with` inside its body")

    async def in_async_region(*args: Any, **kwargs: Any) -> Any:
        with profiler.region(name):
            return await function(*args, **kwargs)

    def in_region(*args: Any, **kwargs: Any) -> Any:
        with profiler.region(name):
            return function(*args, **kwargs)

    is_async = inspect.iscoroutinefunction(function)
    return functools.wraps(function)(in_async_region if is_async else in_region)


def extent(buffer: Any) -> tuple[int, int]:
    """The address and the size in bytes of a tensor, an array or an `(address, size)` pair."""
    if isinstance(buffer, tuple) and len(buffer) == 2:
        address, size = map(operator.index, buffer)
        if not (0 <= address < 2**64 and 0 <= size < 2**64):
            raise ValueError("an address and a size must each be from 0 to 2**64 - 1")
        return address, size
    if hasattr(buffer, "data_ptr"):
        item_size = buffer.element_size()
        strides = [stride * item_size for stride in buffer.stride()]
        return _strided(buffer.data_ptr(), buffer.shape, strides, item_size)
    for protocol in ("__cuda_array_interface__", "__array_interface__"):
        array = getattr(buffer, protocol, None)
        if array is not None and isinstance(array.get("data"), tuple):
            if array.get("strides") is None:
                return array["data"][0], buffer.nbytes
            return _strided(array["data"][0], array["shape"], array["strides"], buffer.itemsize)
    raise TypeError(
        f"cannot find the memory of a {type(buffer).__name__}: "
        "pass a tensor, an array or an (address, size_bytes) pair"
    )


def _strided(
    first: int, shape: Sequence[int], strides: Sequence[int], item_size: int
) -> tuple[int, int]:
    """From a view's lowest byte to its highest. Strides are in bytes, and can be negative."""
    if 0 in shape:
        return first, 0
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides)]
    lowest = first + sum(reach for reach in reaches if reach < 0)
    return lowest, sum(map(abs, reaches)) + item_size
