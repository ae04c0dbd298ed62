"""The page of the Python API, from the docstrings of the public names."""

import inspect
from functools import cached_property
from importlib import import_module

from docstrings import markdown

from lrkit.report.presets import presets

MODULES = [
    "lrkit",
    "lrkit.integrations.lightning",
    "lrkit.integrations.transformers",
    "lrkit.integrations.accelerate",
    "lrkit.integrations.optax",
    "lrkit.audit",
    "lrkit.logs",
    "lrkit.comparing",
    "lrkit.report",
    "lrkit.forecast",
]
HEAD = """\
# Python API

The [presets](presets.md) and the [drop-in replacements](replacements.md) have pages of their own.
A name that the manual does not show is internal, and may change.
"""
# Of these classes only the members named here are public. The rest serve lrkit's other parts.
PUBLIC_MEMBERS = {
    "Scheduler": "position curve finished step seek cool_down switch observe drive current "
    "state_dict load_state_dict get_last_lr base_lrs last_epoch",
    "Report": "verdict reason exit_status ok to_dict",
    "Finding": "message to_dict",
    "Meant": "to_dict",
    "Log": "",
    "Drive": "",
    "ScheduleCallback": "",
}


def call(name, function):
    """`name(arguments)`, without the annotations, which the descriptions say in words."""
    signature = inspect.signature(function)
    parameters = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name not in ("self", "cls")
    ]
    text = str(inspect.Signature(parameters))
    for each in parameters:
        if callable(each.default) and each.default is not each.empty:
            text = text.replace(repr(each.default), each.default.__name__)
    return name + text.replace("'", '"')


def members(cls):
    names = [name for name in vars(cls) if not name.startswith("_")]
    for name in PUBLIC_MEMBERS.get(cls.__name__, " ".join(names)).split():
        member = inspect.getattr_static(cls, name)
        if isinstance(member, property | cached_property):
            yield f"{cls.__name__}.{name}", member.__doc__
        elif inspect.isroutine(member):
            yield call(f"{cls.__name__}.{name}", getattr(cls, name)), member.__doc__


def entry(name, value):
    is_class = inspect.isclass(value)
    parts = [f"### {name}"]
    if not is_class or (inspect.isfunction(value.__init__) and "Args:" in value.__doc__):
        parts.append(f"`{call(name, value)}`")
    parts.append(markdown(value.__doc__))
    for heading, docstring in members(value) if is_class else ():
        parts += [f"**`{heading}`**", markdown(docstring)]
    return "\n\n".join(parts) + "\n"


def page():
    parts = [HEAD]
    for module in map(import_module, MODULES):
        parts.append(f"## {module.__name__}\n")
        names = [name for name in module.__all__ if name not in presets()]
        parts += [entry(name, getattr(module, name)) for name in names]
    return "\n".join(parts)
