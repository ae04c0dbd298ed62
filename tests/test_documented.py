"""Every public function, class and method explains each of its arguments."""

import inspect
import pkgutil
import re
from importlib import import_module
from pathlib import Path

import pytest

import lrkit.compat
import lrkit.integrations

MODULES = ["lrkit", "lrkit.audit", "lrkit.comparing", "lrkit.forecast", "lrkit.logs"] + [
    f"{package.__name__}.{module.name}"
    for package in (lrkit.compat, lrkit.integrations)
    for module in pkgutil.iter_modules(package.__path__)
    if not module.name.startswith("_")
]
TRAINERS = ("lightning", "pytorch_lightning", "transformers")
# Users get these from a function, and never build them.
NOT_BUILT_BY_USERS = ("Comparison", "Schedule", "Watch")
REFERENCE = (Path(__file__).parents[1] / "docs/reference/api.md").read_text("utf-8")


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("lrkit")


def is_hook(cls, name):
    """Whether it overrides a method of a trainer, which the trainer calls and documents."""
    bases = [base for base in cls.__mro__ if base.__module__.startswith(TRAINERS)]
    return any(name in vars(base) for base in bases)


def is_for_adapters(cls, name):
    return cls is lrkit.Scheduler and f"Scheduler.{name}(" not in REFERENCE


def takes_our_arguments(value):
    if not inspect.isclass(value):
        return True
    is_record = hasattr(value, "__dataclass_fields__") or hasattr(value, "_fields")
    return value.__name__ not in NOT_BUILT_BY_USERS and (is_record or is_ours(value.__init__))


def public_methods(cls):
    for name, method in inspect.getmembers(cls, inspect.isroutine):
        if (
            callable(method)
            and is_ours(method)
            and not name.startswith("_")
            and not is_hook(cls, name)
            and not is_for_adapters(cls, name)
        ):
            yield name, method


def public_callables(module):
    for name in getattr(module, "__all__", ()):
        value = getattr(module, name)
        if callable(value) and is_ours(value) and takes_our_arguments(value):
            yield name, value
        if inspect.isclass(value):
            yield from ((f"{name}.{own}", method) for own, method in public_methods(value))


@pytest.mark.parametrize("module", MODULES)
def test_every_argument_is_explained(module):
    missing = [
        f"{name}({argument})"
        for name, value in public_callables(import_module(module))
        for argument in inspect.signature(value).parameters
        if argument != "self" and not argument.startswith("_")
        if not re.search(rf"(?m)^\s*\**{argument}:", inspect.getdoc(value) or "")
    ]
    assert not missing, ", ".join(missing)
