import struct
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from lrkit.plot import Line, Mark, Panel, Picture, thin
from lrkit.plot.labels import tick

ODD = "_a $x^$ [red]b[/red] :smile: \x1b[31m"


def text(picture, width=80):
    console = Console(width=width, color_system=None)
    with console.capture() as capture:
        console.print(picture)
    return capture.get()


def canvas(picture):
    """The rows inside the frame of a picture of one panel."""
    rows = [row.replace("┤", "│").split("│") for row in text(picture).splitlines()]
    return [row[1] for row in rows if len(row) == 3]


@given(st.integers(0, 2**32), st.integers(1, 30), st.booleans())
def test_thinning_keeps_the_ends_and_extremes_of_every_strip(seed, columns, shuffled):
    rng = np.random.default_rng(seed)
    x = np.arange(columns * 50 + 1.0)
    x = rng.permutation(x) if shuffled else x
    y = rng.normal(size=len(x))
    kept = thin(x, y, columns)
    assert len(kept) <= 4 * columns
    assert (np.diff(x[kept]) > 0).all()
    strip = np.minimum(x // 50, columns - 1)
    for i in range(columns):
        every, few = strip == i, kept[strip[kept] == i]
        for values in x, y:
            assert values[few].min() == values[every].min()
            assert values[few].max() == values[every].max()


def test_a_log_axis_is_thinned_by_its_own_strips():
    x = np.arange(100_000)
    y = np.where((x == 5) | (x == 50), 2.0, 1.0)
    kept, _ = Line(x, y).points(100, log_x=True)
    assert {5, 50} <= set(kept)
    assert 0 not in kept


def test_the_terminal_shows_one_spike_and_one_drop_in_a_million_points():
    y = np.ones(1_000_000)
    y[250_001], y[750_001] = 2, 0
    rows = canvas(Picture([Panel([Line(np.arange(len(y)), y)])]))
    for row, share in (rows[0], 0.25), (rows[-1], 0.75):
        assert len(row.strip()) == 1
        assert row.index(row.strip()) / len(row) == pytest.approx(share, abs=0.02)


def test_a_power_law_is_a_diagonal_on_log_axes():
    x = np.arange(1, 10_001)
    rows = canvas(Picture([Panel([Line(x, 1 / x)], log_y=True)], log_x=True))
    starts = [(len(row) - len(row.lstrip())) / len(row) for row in rows]
    assert starts == pytest.approx(np.linspace(0, 1, len(rows)), abs=0.06)


def test_a_mark_stands_upright_behind_the_lines():
    picture = Picture([Panel([Line([0, 100], [1, 1])])], marks=[Mark([25], "resumed")])
    rows = canvas(picture)
    assert [row.find("┊") for row in rows].count(round(0.25 * (len(rows[0]) - 1))) == len(rows) - 1
    assert "┊ resumed" in text(picture)


def test_dots_are_not_joined():
    rows = canvas(Picture([Panel([Line([0, 1, 2], [0, 5, 1], style="dots")])]))
    assert "".join(rows).replace(" ", "") == "•••"


@pytest.mark.parametrize("width", [40, 80, 300])
def test_panels_line_up_and_fit_the_terminal(width):
    panels = [Panel([Line([0, 1], [0, top])]) for top in (2.5e-4, 3)]
    rows = text(Picture(panels), width).splitlines()
    assert len({row.index("┌") for row in rows if "┌" in row}) == 1
    assert max(map(len, rows)) == min(width, 120)


def test_text_stays_text():
    picture = Picture([Panel([Line([0, 1], [0, 1], ODD)], ODD)], ODD, ODD)
    spelled = ODD.replace("\x1b", "\\x1b")
    assert text(picture).count(spelled) == 4
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        svg = ElementTree.fromstring(picture.image("svg"))
    assert list(svg.itertext()).count(spelled) == 4


@pytest.mark.filterwarnings("error")
def test_degenerate_lines_are_drawn():
    odd = [[], [1.0], [0.0, 0.0], [np.nan, np.inf, -1.0, 1e-300]]
    panels = [Panel([Line(range(len(y)), y)], log_y=log) for y in odd for log in (False, True)]
    assert text(Picture(panels)).count("┌") == len(panels)
    assert Picture(panels).image(dpi=20).startswith(b"\x89PNG")


def test_the_suffix_chooses_the_format(tmp_path):
    picture = Picture([Panel([Line([0, 1], [0, 1], style="dashed")])])
    picture.save(tmp_path / "a.PNG")
    assert struct.unpack(">II", (tmp_path / "a.PNG").read_bytes()[16:24]) == (960, 480)
    with pytest.raises(ValueError, match="png, svg"):
        picture.save(tmp_path / "a.jpg")
    assert not (tmp_path / "a.jpg").exists()


def test_unequal_lengths_are_refused():
    with pytest.raises(ValueError, match="one y for each x"):
        text(Picture([Panel([Line([0, 1], [1])])]))


@pytest.mark.parametrize(
    ("value", "name"),
    [(0, "0"), (3e-4, "3e-4"), (0.1 * 3, "0.3"), (5000, "5000"), (2e4, "20k"), (2.5e9, "2.5B")],
)
def test_ticks(value, name):
    assert tick(value) == name


def test_libraries_load_on_first_use_and_pyplot_never():
    code = """
import sys, lrkit.cli
assert not {"matplotlib", "scipy", "torch"} & sys.modules.keys()
assert lrkit.cosine().over(10, peak=1)._repr_png_().startswith(b"\\x89PNG")
assert "matplotlib.pyplot" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
