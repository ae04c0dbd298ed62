"""What a parser gives in place of a value that it cannot give. A reader follows or refuses it."""

from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Tagged:
    """A value that only its YAML tag's code could make."""

    name: str

    def __repr__(self) -> str:
        return f"<YAML tag {self.name}>"


@dataclass(frozen=True, repr=False)
class Ref:
    """HyperPyYAML's `!ref`: `<key>` or `<section[key]>`, alone or in arithmetic."""

    text: str

    def __repr__(self) -> str:
        return f"!ref {self.text}"


class Repeated:
    """The value of a key that a YAML file gives twice, with different values.

    Real configs do that, and their tools take the last. It is an error only if the key is read.
    """

    def __repr__(self) -> str:
        return "<given twice>"
