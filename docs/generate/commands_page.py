"""The page of commands, from their `--help`."""

import inspect
import textwrap

import typer

from lrkit.cli import app

HEAD = """\
# Commands

`lrkit COMMAND --help` prints the same. [What all commands share](formats.md#commands) says what
their exit statuses mean.
"""


def paragraph(text):
    """Click keeps the lines of a paragraph that starts with a backspace."""
    if text.startswith("\b"):
        return f"```\n{textwrap.dedent(text[2:])}\n```"
    return text


def item(parameter):
    if parameter.param_type_name == "argument":
        words = parameter.metavar or parameter.name.upper()
    else:
        value = "" if parameter.is_flag else parameter.metavar or "VALUE"
        words = f"{', '.join(parameter.opts)} {value}".strip()
    return f"- `{words}`: {parameter.help}"


def section(name, command):
    text = "\n\n".join(map(paragraph, inspect.cleandoc(command.help).split("\n\n")))
    items = "\n".join(item(each) for each in command.params if not each.hidden)
    return f"## lrkit {name}\n\n{text}\n\n{items}\n"


def page():
    commands = typer.main.get_command(app).commands
    return "\n".join([HEAD, *(section(name, command) for name, command in commands.items())])
