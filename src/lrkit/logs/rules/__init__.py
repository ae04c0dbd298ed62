"""One file for each kind of finding. A new file with a `RULE` is found by itself."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from lrkit.logs.rule import Rule


@cache
def all_rules() -> dict[str, Rule]:
    """Every rule by its code, in alphabetical order."""
    rules = [import_module(f"{__name__}.{each.name}").RULE for each in iter_modules(__path__)]
    return {rule.code: rule for rule in sorted(rules, key=lambda rule: rule.code)}
