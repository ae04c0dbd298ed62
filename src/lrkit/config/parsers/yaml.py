"""YAML as plain data. A tag is data too: it builds nothing, whatever it names."""

import re
import warnings
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from lrkit.config import limits
from lrkit.config.parsers.placeholders import Ref, Repeated, Tagged
from lrkit.errors import ScheduleError

_PYTHON_TAG = "tag:yaml.org,2002:python/"
_REPEATED_TAG = "tag:lrkit:repeated"
_GROUPED = r"\d{1,3},\d{3}"  # a number with a thousands mark


class _Composer(Composer):
    """Stops at the limit of nesting. Only ruamel.yaml 0.19.1 and later can do that themselves."""

    _open_nodes = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self._open_nodes > limits.MAX_NESTING:
            raise ScheduleError(limits.TOO_DEEP)
        self._open_nodes += 1
        node = super().compose_node(parent, index)
        self._open_nodes -= 1
        return node


class _Constructor(SafeConstructor):
    """A class of our own, since a constructor that is added to one serves all of its users."""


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


def _reference(constructor: SafeConstructor, node: Any) -> Any:
    return Ref(node.value) if isinstance(node, ScalarNode) else Tagged(str(node.tag))


_Constructor.add_multi_constructor(_PYTHON_TAG, _python_object)
for _prefix in "!new:", "!name:", "!apply:":
    _Constructor.add_multi_constructor(_prefix, _call)
_Constructor.add_constructor("!ref", _reference)
_Constructor.add_constructor(_REPEATED_TAG, lambda constructor, node: Repeated())
_Constructor.add_constructor(None, lambda constructor, node: Tagged(str(node.tag)))


def parse(text: str) -> Any:
    """The data in a YAML document. Raises `ValueError` with the cause if it is not valid."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer, yaml.Constructor = _Composer, _Constructor
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about an anchor that is defined again, which is legal
            tree = yaml.compose(text)
            # Before anything is built: merge keys copy what their aliases name.
            limits.check(tree, _checked_children)
            return None if tree is None else yaml.constructor.construct_document(tree)
    except MarkedYAMLError as error:
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise ValueError(f"{cause} (at line {error.problem_mark.line + 1})") from None
    except (YAMLError, TypeError, LookupError, AssertionError) as error:
        raise ValueError(str(error).partition("\n")[0]) from None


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
        name = key.value if isinstance(key, ScalarNode) else id(key)
        if name in kept:
            if not _is_same_scalar(kept[name][1], value):
                kept[name] = key, ScalarNode(_REPEATED_TAG, "", value.start_mark, value.end_mark)
        else:
            kept[name] = key, value
    mapping.value = list(kept.values())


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
