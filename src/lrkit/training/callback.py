"""`Callback`: one base class that both `lightning` and `pytorch_lightning` take for their own.

Importing this module imports whichever of the two are installed, so import it late.
"""

from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import TYPE_CHECKING

__all__ = ["PACKAGES", "Callback"]

# Each package, and the module in it that has the Trainer and its callbacks.
PACKAGES = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}


def _exists(module: str) -> bool:
    """Whether it is installed. A project's own `lightning.py` does not count, and is not run."""
    top, _, inner = module.partition(".")
    spec = find_spec(top)
    folders = list(spec.submodule_search_locations or ()) if spec else []
    return bool(PathFinder.find_spec(inner, folders) if inner else folders)


def _bases() -> tuple[type, ...]:
    found = [import_module(module).Callback for module in PACKAGES.values() if _exists(module)]
    if not found:
        raise ModuleNotFoundError(
            'This callback needs Lightning. Run `pip install lightning`, or install "lrkit'
            '[lightning]". `pytorch_lightning` serves too.',
            name="lightning",
        )
    return tuple(dict.fromkeys(found))


if TYPE_CHECKING:
    from lightning.pytorch import Callback
else:

    class Callback(*_bases()):
        """A callback of each Lightning package that is installed."""
