"""The tables of the page of equivalents, which are the cases of these tests."""

from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/reference/equivalents.md"


def table(heading):
    """The cells of each row under a heading, the header first."""
    section = PAGE.read_text(encoding="utf-8").partition(f"\n## {heading}\n")[2].split("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
