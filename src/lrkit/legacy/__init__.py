"""Opens what lrkit 0.1 pickled. Nothing outside this package knows the old names or fields.

A pickle names each class by its module. `names.py` says where each name that has since moved is
now, and `install` makes the old places answer.
"""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from lrkit.legacy.names import MOVED


def install() -> None:
    """Let the modules that are gone be imported. Python asks last, so real modules win."""
    sys.meta_path.append(_OldModules())


def moved_from(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a module from which pickled names have moved.

    Args:
        module: The module's full name, which is a key of `MOVED`.
    """

    def find(name: str) -> Any:
        if name not in MOVED.get(module, {}):
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        home, _, new_name = MOVED[module][name].partition(":")
        return getattr(import_module(home), new_name)

    return find


class _OldModules:
    """Finds and loads a stand-in for each module in `MOVED`, and for the packages above it."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("lrkit."):  # every failed import of the process comes here
            return None
        is_package = any(old.startswith(f"{name}.") for old in MOVED)
        if name not in MOVED and not is_package:
            return None
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None  # a plain, empty module

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = moved_from(module.__name__)
