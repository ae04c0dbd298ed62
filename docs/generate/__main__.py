"""Write the reference pages that come from the code: `make reference`."""

import sys
from pathlib import Path

import api_page
import commands_page
import findings_page
import presets_page
import tools_page

REFERENCE = Path(__file__).parents[1] / "reference"
PAGES = {
    "api.md": api_page,
    "commands.md": commands_page,
    "findings.md": findings_page,
    "presets.md": presets_page,
    "tools.md": tools_page,
}
NOTICE = "\n<!-- Generated from the code by `make reference`. Edit the code, and run that. -->\n"


def pages():
    """The text of each generated page, by its path."""
    return {REFERENCE / name: module.page() + NOTICE for name, module in PAGES.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
    if "--pictures" in sys.argv:
        presets_page.draw_all(REFERENCE / "presets")
