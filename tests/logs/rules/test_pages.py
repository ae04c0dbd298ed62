"""Each rule's page, and `lrkit explain`."""

import pytest

from lrkit.cli import main
from lrkit.logs.rules import all_rules


def explain(capsys, *words):
    with pytest.raises(SystemExit) as ended:
        main(["explain", *words])
    printed = capsys.readouterr()
    return ended.value.code or 0, " ".join((printed.out + printed.err).split())


def test_each_page_is_a_summary_a_cause_an_example_and_a_fix():
    for code, rule in all_rules().items():
        summary, _, example, fix = rule.page.split("\n\n")
        assert summary == rule.summary, code
        assert example.startswith("Example: ") and fix.startswith("Fix: "), code


@pytest.mark.parametrize("code", ["too-fast", "Too_Fast", "too fast:"])
def test_explain_prints_a_page(capsys, code):
    status, text = explain(capsys, code)
    assert (status, text) == (0, " ".join(f"too-fast: {all_rules()['too-fast'].page}".split()))


def test_explain_lists_the_codes(capsys):
    status, text = explain(capsys)
    assert status == 0 and set(all_rules()) <= set(text.split())


def test_explain_names_the_nearest_code(capsys):
    status, text = explain(capsys, "rebounds")
    assert status == 2 and '"rebound"' in text
