import numpy as np
import pytest
from cli.conftest import cli  # noqa: F401
from logs.runs import rates_of, write

COSINE = {"type": "cosine", "peak": 3e-4, "warmup": 100}
MEANT = "cosine", "peak=3e-4", "warmup=100", "--steps", "2k"
LABELS = np.arange(10, 2001, 10)


@pytest.fixture
def run(request, tmp_path):
    """Run a command on a log whose rows hold the rates of the given updates."""

    def command(name, updates, *words):
        path = write(tmp_path / "log.csv", LABELS, rates_of(COSINE, 2000, updates))
        return request.getfixturevalue("cli")(name, path, *words)

    return command


def test_identify_prints_a_line_to_paste(run):
    result = run("identify", LABELS)
    assert result.status == 0
    assert "lrkit.cosine(peak=0.0003, warmup=100)" in result.out.splitlines()


def test_identify_prints_one_object(run):
    found = run("identify", LABELS, "--json").json
    assert found.keys() == {"schedule", "steps", "max_error", "notes"}
    assert (found["schedule"], found["steps"]) == (COSINE, 2000)


@pytest.mark.parametrize(
    ("updates", "status", "codes"),
    [(LABELS, 0, []), (LABELS - 3 * (LABELS > 50), 0, ["lagging"]), (2 * LABELS, 1, ["too-fast"])],
)
def test_check_exits_with_1_for_a_fault_only(run, updates, status, codes):
    result = run("check", updates, *MEANT, "--json")
    assert result.status == status
    assert list(result.json) == ["verdict", "reason", "meant", "findings", "notes"]
    assert result.json["verdict"] == ("fault" if status else "as meant")
    assert [finding["code"] for finding in result.json["findings"]] == codes


def test_check_draws_both_curves_and_gives_the_fix(run, tmp_path):
    result = run("check", 2 * LABELS, *MEANT, "--plot", "pictures/check.svg")
    for words in "intended", "logged", "too-fast: The schedule runs 2 times too fast.", "Fix:":
        assert words in result.out
    assert "<svg" in (tmp_path / "pictures" / "check.svg").read_text()


def test_check_needs_no_schedule(run):
    result = run("check", LABELS)
    assert (result.status, "Verdict: no fault seen." in result.out) == (0, True)


@pytest.mark.parametrize(
    ("words", "message"), [(MEANT[:3], "Pass --steps"), (("--lr-column", "rate"), "rate")]
)
def test_bad_input_exits_with_2(run, words, message):
    result = run("check", LABELS, *words)
    assert (result.status, message in result.err) == (2, True)
