"""The one mechanism behind every preset, primitive and operator.

A decorator records a function's name and the arguments of each call. That gives the schedule its
checks, `repr`, equality, pickling and `to_dict`, and the function its place in `lrkit list`.
Each argument is annotated with a type that carries its parser: see `arguments.py`.
"""

import functools
import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from inspect import Parameter
from typing import Annotated, Any, ParamSpec, get_args, get_origin

from lrkit.errors import ScheduleError, shown, suggestion
from lrkit.schedule.base import KINDS, Plan, Schedule
from lrkit.schedule.documentation import documented
from lrkit.schedule.units import Quantity

MAX_DEPTH = 32
MAX_PARTS = 20_000

P = ParamSpec("P")

_SHARED_DEFAULTS = {"peak": None, "warmup": 0, "warmup_shape": "linear", "start": 0, "length": None}
_INFIX_SIGNS = {"product": "*", "sum": "+"}
# What other libraries call our arguments, for the error that follows a port.
_OTHER_LIBRARIES_NAMES = {
    "peak": ("lr", "learning_rate", "max_lr", "base_lr", "peak_lr", "peak_value"),
    "warmup": ("warmup_steps", "num_warmup_steps", "warmup_ratio", "warmup_iters", "warmup_t"),
    "end": ("min_lr", "eta_min", "lr_min", "end_lr", "end_value", "final_lr"),
    "length": ("steps", "total_steps", "num_training_steps", "T_max", "max_steps"),
    "factor": ("gamma", "decay_rate"),
}


class Kind:
    """A function that makes schedules.

    Args:
        body: The function. It gets every argument parsed, with the defaults filled in.
        role: "preset", "primitive" or "operator".
    """

    def __init__(self, body: Callable[..., Schedule | Plan], role: str) -> None:
        self.body, self.role = body, role
        self.name = body.__name__.rstrip("_")
        self.parameters = {each.name: each for each in _parameters(body)}
        self.documentation = documented(body.__doc__, self.parameters)
        self.defaults = {name: each.default for name, each in self.parameters.items()}
        self.starred = [p.name for p in self.parameters.values() if p.kind is p.VAR_POSITIONAL]
        self.positional = [
            p.name for p in self.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD
        ]

    def __call__(self, *args: Any, **keywords: Any) -> Schedule:
        if self.starred:
            return self.make({self.starred[0]: args, **keywords})
        given = dict(zip(self.positional, args, strict=False))
        if len(args) > len(given) or given.keys() & keywords.keys():
            raise ScheduleError(
                f"{self.name}() cannot place the argument {shown(args[-1])}. "
                f"Pass it once, by its keyword: {', '.join(self.parameters)}."
            )
        return self.make(given | keywords)

    def make(self, given: Mapping[str, Any]) -> Schedule:
        """The schedule with these arguments, which are all given by name."""
        for name in given:
            if name not in self.parameters:
                raise ScheduleError(
                    f"{self.name} has no argument {shown(name)}. {self._hint(name)}"
                )
        parsed = {
            name: self._parse(name, value) for name, value in {**self.defaults, **given}.items()
        }
        written = {
            name: _written(parsed[name])
            for name in given
            if parsed[name] is not None or self.defaults[name] is not None
        }
        leaves = list(_leaves(tuple(parsed.values())))
        parts = [leaf for leaf in leaves if isinstance(leaf, Schedule)]
        depth = 1 + max((part._depth for part in parts), default=0)
        if depth > MAX_DEPTH:
            raise ScheduleError(f"{self.name} nests more than {MAX_DEPTH} deep. Flatten it.")
        result = self.body(*(parsed.pop(self.starred[0]) if self.starred else ()), **parsed)
        plan = result._plan if isinstance(result, Schedule) else result
        if plan.weight > MAX_PARTS:
            raise ScheduleError(
                f"{self.name} has {plan.weight} parts, above the limit of {MAX_PARTS}. "
                "Use fewer, or repeat a part that has a length of its own."
            )
        units = {leaf.unit for leaf in leaves if isinstance(leaf, Quantity) and leaf.amount}
        used = plan.units.union(units, *(part._plan.units for part in parts))
        return Schedule(replace(plan, units=used), self.name, written, depth)

    def _hint(self, unknown: str) -> str:
        for ours, theirs in _OTHER_LIBRARIES_NAMES.items():
            if unknown in theirs and ours in self.parameters:
                return suggestion(ours, self.parameters)
        return suggestion(unknown, self.parameters)

    def _parse(self, name: str, value: Any) -> Any:
        if value is Parameter.empty:
            raise ScheduleError(f"{self.name} needs the argument {name}=.")
        annotation = self.parameters[name].annotation
        if get_origin(annotation) is not Annotated:  # then it is `SomeType | None`
            if value is None:
                return None
            annotation = get_args(annotation)[0]
        parse = annotation.__metadata__[0]
        if name not in self.starred:
            return parse(name, value)
        if isinstance(value, str | Mapping) or not hasattr(value, "__len__"):
            raise ScheduleError(f"{name}={shown(value)} is not a list. Give a list of schedules.")
        if len(value) > MAX_PARTS:
            raise ScheduleError(f"{name} has more than {MAX_PARTS} entries. Use fewer.")
        return tuple(parse(f"{name}[{i}]", item) for i, item in enumerate(value))

    def code(self, args: Mapping[str, Any]) -> str:
        """The Python expression that makes the schedule with these arguments."""
        if self.name in _INFIX_SIGNS:
            return f"{_operand(args['a'])} {_INFIX_SIGNS[self.name]} {_operand(args['b'])}"
        rest = dict(args)
        owner = _operand(rest.pop("schedule")) if self.role == "operator" else "lrkit"
        values = list(rest.pop(self.starred[0])) if self.starred else []
        first = [name for name in self.positional if name != "schedule"][:1]
        values += [rest.pop(name) for name in first if name in rest]
        words = [*map(_code, values), *(f"{name}={_code(value)}" for name, value in rest.items())]
        return f"{owner}.{self.name}({', '.join(words)})"


def _parameters(body: Callable[..., Any]) -> Iterator[Parameter]:
    """A function's parameters, with `**common: Unpack[Keywords]` spelled out."""
    for each in inspect.signature(body).parameters.values():
        if each.kind is not each.VAR_KEYWORD:
            yield each
            continue
        for name, annotation in get_args(each.annotation)[0].__annotations__.items():
            yield Parameter(
                name, each.KEYWORD_ONLY, default=_SHARED_DEFAULTS[name], annotation=annotation
            )


def _written(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_written, value))
    return value.written if isinstance(value, Quantity) else value


def _leaves(value: Any) -> Iterator[Any]:
    """The values inside tuples of any depth."""
    if not isinstance(value, tuple):
        yield value
        return
    for item in value:
        yield from _leaves(item)


def _code(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_code, value))}]"
    if isinstance(value, str):
        return json.dumps(value)
    return getattr(value, "__name__", None) or repr(value)


def _operand(value: Any) -> str:
    infix = isinstance(value, Schedule) and value._kind in _INFIX_SIGNS
    return f"({value!r})" if infix else _code(value)


def _register(body: Callable[P, Schedule | Plan], role: str) -> Callable[P, Schedule]:
    kind = Kind(body, role)
    KINDS[kind.name] = kind

    @functools.wraps(body)
    def function(*args: P.args, **keywords: P.kwargs) -> Schedule:
        return kind(*args, **keywords)

    plain = [each.replace(annotation=each.empty) for each in kind.parameters.values()]
    function.__dict__["__signature__"] = inspect.Signature(plain)
    function.__doc__ = str(kind.documentation)
    return function


def preset(body: Callable[P, Schedule]) -> Callable[P, Schedule]:
    """Register a named schedule, which `lrkit list`, `lrkit show` and `lrkit.load` then know."""
    return _register(body, "preset")


def primitive(body: Callable[P, Plan]) -> Callable[P, Schedule]:
    """Register a part that presets and users build schedules from."""
    return _register(body, "primitive")


def operator(body: Callable[P, Plan]) -> Callable[P, Schedule]:
    """Register a function that users reach as a method of `Schedule`."""
    return _register(body, "operator")


def from_dict(data: Mapping[Any, Any]) -> Schedule:
    """The inverse of `Schedule.to_dict`. `lrkit.load` adds files, limits and other tools' forms."""
    if data.get("type") is None:
        raise ScheduleError(
            f'The mapping {shown(dict(data))} has no "type". Add one, such as type: cosine.'
        )
    name = str(data["type"]).strip().lower()
    if name not in KINDS or name == "custom":
        hint = suggestion(name, [known for known in KINDS if known != "custom"])
        raise ScheduleError(f"type={shown(data['type'])} is not a schedule. {hint}")
    kind: Kind = KINDS[name]
    return kind.make({key: value for key, value in data.items() if key != "type"})
