"""The reference pages that are generated from the code."""

import runpy
from pathlib import Path

from lrkit.schedule.base import KINDS

DOCS = Path(__file__).parents[1] / "docs"


def test_the_generated_pages_are_current(monkeypatch):
    monkeypatch.syspath_prepend(DOCS / "generate")
    pages = runpy.run_path(str(DOCS / "generate" / "__main__.py"))["pages"]()
    stale = [path.name for path, text in pages.items() if path.read_text("utf-8") != text]
    assert not stale, "Run `make reference`."


def test_every_preset_has_a_small_picture():
    folder = DOCS / "reference" / "presets"
    pictures = {path.stem: path.stat().st_size for path in folder.iterdir()}
    assert pictures.keys() == {name for name, kind in KINDS.items() if kind.role == "preset"}
    assert max(pictures.values()) < 6000
