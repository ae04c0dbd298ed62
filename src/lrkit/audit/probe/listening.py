"""Hears of the calls of a method, and leaves them as they were."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

# Python passes over a frame from a file so named when it looks for the line of a warning.
_FILE_NAME = "<lrkit, which warnings pass over like importlib._bootstrap>"


class Unsaved:
    """Something of ours on one of the script's objects or classes. A pickle gets None for it."""

    def __init__(self, held: Any = None) -> None:
        self.held = held

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class Listener(Unsaved):
    """What to call with the arguments of a call: before it, and after it with any error.

    cloudpickle and dill store a script's class with its methods, and so with their wrappers.
    """

    def __init__(
        self,
        before: Callable[[Any, Any], object] | None = None,
        after: Callable[[Any, Any, BaseException | None], object] | None = None,
    ) -> None:
        self.before, self.after = before, after


def compiling_test() -> Callable[[], bool]:
    """torch's test of whether torch.compile is tracing. It must trace nothing of ours."""
    torch = sys.modules["torch"]
    modules: Any = getattr(torch, "compiler", None), torch._utils  # the first has it from torch 2.3
    test: Callable[[], bool] = next(
        (each.is_compiling for each in modules if hasattr(each, "is_compiling")), bool
    )
    return test


def listen(holder: Any, name: str, listener: Listener | None) -> None:
    """Wrap a class's method, once. On an instance, the wrapper would end up in its state."""
    method, is_compiling = getattr(holder, name), compiling_test()
    if getattr(getattr(method, "__code__", None), "co_filename", None) == _FILE_NAME:
        return

    def heard(*args: Any, **keywords: Any) -> Any:
        if is_compiling() or listener is None:
            return method(*args, **keywords)
        if listener.before is not None:
            listener.before(args, keywords)
        try:
            result = method(*args, **keywords)
        except BaseException as error:
            if listener.after is not None:
                listener.after(args, keywords, error)
            raise
        if listener.after is not None:
            listener.after(args, keywords, None)
        return result

    heard.__code__ = heard.__code__.replace(co_filename=_FILE_NAME)
    setattr(holder, name, functools.wraps(method)(heard))
