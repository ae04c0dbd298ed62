"""Runs the examples in the README and the docs, each page in an empty folder of its own."""

import os
import tempfile
from doctest import ELLIPSIS
from pathlib import Path

from sybil import Sybil
from sybil.parsers.markdown import CodeBlockParser, PythonCodeBlockParser, SkipParser

# The tests run side by side, and their models are too small to gain from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "agg")


class ConsoleParser(PythonCodeBlockParser):
    """Checks the `>>>` examples of `pycon` blocks."""

    @staticmethod
    def codeblock_parser_class(language, evaluator):
        return CodeBlockParser("pycon", evaluator)


def enter_folder(namespace):
    namespace["__home"], namespace["__folder"] = Path.cwd(), tempfile.TemporaryDirectory()
    os.chdir(namespace["__folder"].name)


def leave_folder(namespace):
    os.chdir(namespace["__home"])
    namespace["__folder"].cleanup()


pytest_collect_file = Sybil(
    [
        PythonCodeBlockParser(doctest_optionflags=ELLIPSIS),
        ConsoleParser(doctest_optionflags=ELLIPSIS),
        SkipParser(),
    ],
    patterns=["README.md", "docs/*.md", "docs/reference/replacements.md"],
    setup=enter_folder,
    teardown=leave_folder,
).pytest()
