"""What someone sees who is sent only the page, in each of its forms."""

import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt

from lrkit import ScheduleError
from lrkit.comparing import compare
from lrkit.logs import check, identify, read
from lrkit.plot import Line, Mark, Panel, Picture
from lrkit.report import html, save_html
from lrkit.report.logs import check_page
from lrkit.report.markdown import markdown
from lrkit.report.page import Card, Code, Heading, Page
from lrkit.report.sharing import without_folders
from lrkit.report.text import TextTable

ODD = "<b>学习率</b> & $x^$ [a](b) *c* `d` | معدل"


class Parsed(HTMLParser):
    """A page's tags and attributes, and the text that a reader sees."""

    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(re.sub(r"(?s)<(style|title)>.*?</\1>", "", source))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def restarted(tmp_path_factory):
    """A linear decay that went back to step 250, and started again from its peak."""
    folder = tmp_path_factory.mktemp("private owner") / "run-7"
    folder.mkdir()
    rows = [(t, t) for t in range(0, 300, 5)] + [(t, t - 250) for t in range(250, 500, 5)]
    lines = [f"{t},{0.1 * (1 - tick / 500)},{2 + 9 / (9 + t)}\n" for t, tick in rows]
    (folder / "log.csv").write_text("step,lr,loss\n" + "".join(lines))
    settings = "lr_scheduler_type: linear\nlearning_rate: 0.1\nmax_steps: 500\nhub_token: hf_abc"
    (folder / "args.yaml").write_text(settings)
    return check(folder)


def test_a_page_leads_with_the_verdict_and_the_fix_and_needs_nothing_else(restarted, tmp_path):
    for _ in range(2):
        save_html(restarted, tmp_path / "page.html")
    source = (tmp_path / "page.html").read_text("utf-8")
    page, (finding,) = Parsed(source), restarted.findings
    order = ["run-7", "fault", finding.fix, "intended", "logged", f"{finding.code} at 250"]
    order += ["linear, planned for 500 updates, resumed at 250"]
    places = [page.text.index(words) for words in order]
    assert places == sorted(places)
    assert not page.tags & {"script", "link", "img"}
    assert all(value[0] == "#" for name, value in page.attributes if name.endswith(("href", "src")))
    assert "private" not in source
    assert "hf_abc" not in source


def test_a_page_replaces_no_other_file(restarted, tmp_path):
    (tmp_path / "index.html").write_text("<!doctype html>\n<p>lrkit</p>")
    with pytest.raises(ScheduleError, match="not a report"):
        save_html(restarted, tmp_path / "index.html")
    with pytest.raises(ScheduleError, match="no page"):
        save_html("run-7", tmp_path / "new.html")


def test_markdown_links_its_plot_and_leaves_routine_notes_out(restarted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = check_page(restarted)
    rendered = Parsed(MarkdownIt().render(markdown(page, tmp_path / "out" / "a b.png")))
    assert ("src", "out/a%20b.png") in rendered.attributes
    assert restarted.findings[0].fix in rendered.text
    assert "code" in rendered.tags
    assert "(a.svg)" in markdown(page, Path("../elsewhere/a.svg"))
    assert markdown(page, verbose=True).count("\n- ") > markdown(page).count("\n- ")


def test_a_notebook_shows_each_kind_of_result(restarted):
    log = restarted.log
    for result, words in [
        (restarted, "Verdict: fault"),
        (log, "100 rates, from step 0 to 495, resumed at 250"),
        (identify(read([0.1] * 50)), "lrkit.constant(peak=0.1)"),
    ]:
        page = Parsed(result._repr_html_())
        assert words in page.text
        assert "svg" in page.tags
        assert not page.tags & {"html", "body"}
    assert "mine is the only run" in Parsed(compare({"mine": log})._repr_html_()).text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("start", ["", "# ", "1. ", "- ", "    "])
def test_names_stay_text_in_every_part(start):
    odd = start + ODD
    parts = [odd, Heading(odd), Code(odd), Card(odd, [("Fix", odd)]), TextTable([odd], [[odd]])]
    picture = Picture([Panel([Line([0, 1], [0, 1], odd)])], odd, marks=[Mark([1], odd)])
    page = Page(odd, odd, lead=parts, picture=None if start else picture, notes=[odd])
    as_html = Parsed(html.fragment(page))
    assert as_html.text.count(ODD) == (11 if start else 14)
    as_markdown = Parsed(MarkdownIt().enable("table").render(markdown(page)))
    assert as_markdown.text.count(ODD) == 10
    assert not as_markdown.tags & {"a", "b", "em", "h1", "ol"}


@pytest.mark.parametrize(
    ("words", "shared"),
    [
        ("/home/me/runs/a.csv: no rows.", "a.csv: no rows."),
        ("Cannot read '/Users/A B/x y.csv'.", "Cannot read 'x y.csv'."),
        (r'deepspeed="C:\Users\me\ds.json" (\\host\me\a)', 'deepspeed="ds.json" (a)'),
        ("in ~/me/a, /tmp/me/b/ and (/srv/me/c).", "in a, b/ and (c)."),
        ("train/loss, lr / peak, runs/a and 1/2", "train/loss, lr / peak, runs/a and 1/2"),
    ],
)
def test_an_absolute_path_loses_its_folders(words, shared):
    assert without_folders(words) == shared


def test_the_densest_curves_make_a_small_page():
    steps = np.arange(200_000)
    noise = np.random.default_rng(0).random(len(steps))
    panel = Panel([Line(steps, noise + i, f"run {i}") for i in range(10)])
    page = Page("", "", picture=Picture([panel], marks=[Mark(steps[::10], "resumed")]))
    assert len(html.document([page])) < 1_000_000
