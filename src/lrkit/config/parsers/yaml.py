"""YAML as plain data. A tag is data too: it builds nothing, whatever it names.

PyYAML finds the syntax. The tree is put together here, since its own has no limit of nesting and
reads numbers by YAML 1.1, in which `3e-4` is text.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import yaml
from yaml import MappingNode, ScalarNode, SequenceNode
from yaml.constructor import SafeConstructor

from lrkit.config import limits
from lrkit.config.parsers.placeholders import Ref, Repeated, Tagged
from lrkit.errors import ScheduleError, shown

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # libyaml's, where PyYAML has it
_TAG = "tag:yaml.org,2002:"
_REPEATED_TAG = "tag:lrkit:repeated"
# What a scalar with no quotes is, by YAML 1.2. Each group is named for its tag.
_PLAIN = re.compile(
    r"""(?P<null>~|null|Null|NULL|) | (?P<bool>true|True|TRUE|false|False|FALSE) | (?P<merge><<)
    | (?P<int>[-+]?(?:[0-9][0-9_]*|0x[0-9a-fA-F]+|0o[0-7]+))
    | (?P<float>[-+]?(?:[0-9][0-9_]*(?:\.[0-9_]*)?|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?
        | [-+]?\.(?:inf|Inf|INF) | \.(?:nan|NaN|NAN))""",
    re.VERBOSE,
)
_GROUPED = r"\d{1,3},\d{3}"  # a number with a thousands mark


def parse(text: str) -> Any:
    """The data in a YAML document. Raises `ValueError` with the cause if it is not valid."""
    try:
        tree = _document(yaml.parse(text, _LOADER))
        # Before anything is built: merge keys copy what their aliases name.
        limits.check(tree, _checked_children)
        return None if tree is None else _Constructor().construct_document(tree)
    except yaml.MarkedYAMLError as error:
        cause = ", ".join(filter(None, (error.context, error.problem)))
        if mark := error.problem_mark:  # the line is not quoted, since it may hold a secret
            line = "".join(text.splitlines()[mark.line : mark.line + 1])
            tab = ", which has a tab" if "\t" in line else ""
            cause += f" (at line {mark.line + 1}{tab})"
        raise ValueError(cause) from None
    except (yaml.YAMLError, TypeError, LookupError, AttributeError) as error:
        raise ValueError(str(error).partition("\n")[0]) from None


# From events to a tree


def _document(events: Iterator[Any]) -> Any:
    anchors: dict[str, Any] = {}

    def node_of(event: Any, depth: int) -> Any:
        if depth > limits.MAX_NESTING:
            raise ScheduleError(limits.TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise ValueError(f"no anchor is named {shown(event.anchor)}")
            return anchors[event.anchor]
        node = _new_node(event)
        if event.anchor:
            anchors[event.anchor] = node
        if not isinstance(node, ScalarNode):
            while not isinstance(inner := next(events), yaml.CollectionEndEvent):
                node.value.append(node_of(inner, depth + 1))
        if isinstance(node, MappingNode):
            node.value = list(zip(node.value[::2], node.value[1::2], strict=True))
        return node

    roots = [node_of(event, 0) for event in events if isinstance(event, yaml.NodeEvent)]
    if len(roots) > 1:
        raise ValueError("expected a single document, but found another")
    return roots[0] if roots else None


def _new_node(event: Any) -> Any:
    marks = event.start_mark, event.end_mark
    if isinstance(event, yaml.MappingStartEvent):
        return MappingNode(event.tag or _TAG + "map", [], *marks)
    if isinstance(event, yaml.SequenceStartEvent):
        return SequenceNode(event.tag or _TAG + "seq", [], *marks)
    plain = None if event.style else _PLAIN.fullmatch(event.value)
    tag = event.tag or f"{_TAG}{plain.lastgroup if plain else 'str'}"
    return ScalarNode(tag, event.value, *marks, event.style)


def _checked_children(node: Any) -> Iterable[Any]:
    if isinstance(node, MappingNode):
        _mark_repeated_keys(node)
        return (half for pair in node.value for half in pair)
    if isinstance(node, SequenceNode):
        _refuse_thousands_marks(node)
        return list(node.value)
    return ()


def _mark_repeated_keys(mapping: MappingNode) -> None:
    """Keep one of each key, and mark those that were given different values."""
    kept: dict[Any, tuple[Any, Any]] = {}
    for key, value in mapping.value:
        name = _identity(key)
        if name in kept:
            if not _is_same_scalar(kept[name][1], value):
                kept[name] = key, ScalarNode(_REPEATED_TAG, "", value.start_mark, value.end_mark)
        else:
            kept[name] = key, value
    mapping.value = list(kept.values())


def _identity(key: Any) -> Any:
    """What two spellings of one key have in common, such as 1000 and 1_000."""
    if not isinstance(key, ScalarNode):
        return id(key)
    return key.value.replace("_", "").lstrip("0") if key.tag == _TAG + "int" else key.value


def _is_same_scalar(first: Any, second: Any) -> bool:
    are_scalars = isinstance(first, ScalarNode) and isinstance(second, ScalarNode)
    return are_scalars and (first.tag, first.value) == (second.tag, second.value)


def _refuse_thousands_marks(sequence: SequenceNode) -> None:
    """To YAML, `[30,000, 60,000]` is four numbers."""
    if not all(isinstance(item, ScalarNode) and not item.style for item in sequence.value):
        return
    pairs = list(pairwise(sequence.value))
    unspaced = [(a, b) for a, b in pairs if b.start_mark.index == a.end_mark.index + len(",")]
    marks = [(a, b) for a, b in unspaced if re.fullmatch(_GROUPED, f"{a.value},{b.value}")]
    # In [100,200] the comma may well separate two entries, but not in [1,500, 2,500].
    entries_are_spaced = len(marks) == len(unspaced) and len(marks) < len(pairs)
    for first, second in marks:
        if second.value.startswith("0") or entries_are_spaced:
            number = f"{first.value},{second.value}"
            raise ScheduleError(
                f"The list at line {first.start_mark.line + 1} has a comma inside the number "
                f"{number}, but commas separate the entries. Write {number.replace(',', '')}, "
                "or put a space after the comma."
            )


# From a tree to data


class _Constructor(SafeConstructor):
    """A class of our own, since a constructor that is added to one serves all of its users."""


def _whole_number(constructor: Any, node: Any) -> int:
    """A leading 0 does not make it octal, as it does in YAML 1.1."""
    return int(node.value.replace("_", ""), 0 if re.search("[xo]", node.value) else 10)


def _python_object(constructor: SafeConstructor, name: str, node: Any) -> Any:
    if name == "tuple" and isinstance(node, SequenceNode):
        return constructor.construct_sequence(node, deep=True)
    if name.startswith("object:") and isinstance(node, MappingNode):  # such as a Namespace
        return constructor.construct_mapping(node, deep=True)
    if name.endswith(".SchedulerType") and isinstance(node, SequenceNode) and node.value:
        return constructor.construct_object(node.value[0])  # an enum is dumped as its value
    return Tagged(name)


def _call(constructor: SafeConstructor, name: str, node: Any) -> dict[Any, Any]:
    """HyperPyYAML's `!new:`, `!name:` and `!apply:`, in Hydra's spelling of a call."""
    if isinstance(node, MappingNode):
        return {"_target_": name, **constructor.construct_mapping(node, deep=True)}
    if isinstance(node, SequenceNode):
        return {"_target_": name, "_args_": constructor.construct_sequence(node, deep=True)}
    return {"_target_": name}


def _reference(constructor: Any, node: Any) -> Any:
    return Ref(node.value) if isinstance(node, ScalarNode) else Tagged(str(node.tag))


_Constructor.add_constructor(_TAG + "int", _whole_number)
_Constructor.add_multi_constructor(_TAG + "python/", _python_object)
for _prefix in "!new:", "!name:", "!apply:":
    _Constructor.add_multi_constructor(_prefix, _call)
_Constructor.add_constructor("!ref", _reference)
_Constructor.add_constructor(_REPEATED_TAG, lambda constructor, node: Repeated())
_Constructor.add_constructor(None, lambda constructor, node: Tagged(str(node.tag)))
