"""A docstring as Markdown."""

import inspect
import re
import textwrap

LISTS = ("Args:", "Attributes:", "Raises:")
SENTENCES = ("Returns:", "Yields:")


def markdown(docstring):
    return "\n\n".join(map(paragraph, inspect.cleandoc(docstring or "").split("\n\n")))


def paragraph(text):
    heading, _, body = text.partition("\n")
    if heading in LISTS:
        entries = re.split(r"\n(?=\S)", textwrap.dedent(body))
        items = [entry.partition(":") for entry in entries]
        lines = [f"- `{name}`: {' '.join(meaning.split())}" for name, _, meaning in items]
        return "\n".join(lines if heading == "Args:" else [heading, "", *lines])
    if heading in SENTENCES:
        return " ".join(text.split())
    if text.startswith(">>>"):
        return f"```pycon\n{text}\n```"
    if text.startswith("    "):
        return f"```\n{textwrap.dedent(text)}\n```"
    return text
