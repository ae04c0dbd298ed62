"""Score `read`, `identify` and `check` on real training logs with a known truth.

    python benchmarks/real_logs.py [FOLDER]

FOLDER holds the logs and a `truth.json`; the default is ../shared/data/wild-logs, whose README
defines the fields and what counts as right.
"""

import json
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from lrkit import ScheduleError
from lrkit.logs import check, identify, read

WILD_LOGS = Path(__file__).parents[2] / "shared/data/wild-logs"
RATES_WITHIN, ROWS_WITHIN, LAST_STEP_WITHIN = 0.01, 0.1, 0.03
PRESETS = {  # where a family is not simply the preset of its name
    "step": {"multistep", "staircase"},
    "plateau": {"multistep", "staircase"},
    "exponential": {"exponential", "staircase"},
    "inverse_sqrt": {"inverse_sqrt", "noam"},
    "restarts": {"cosine_restarts"},
}


@dataclass
class Score:
    outcome: str  # right, refused, misread or misnamed
    detail: str = ""
    false_alarm: str = ""


def misreading(log, truth):
    """What differs from the truth; empty if the log was read right."""
    room = RATES_WITHIN * truth["lr_max"]
    pairs = [
        ("highest rate", log.rates.max(), truth["lr_max"], room),
        ("last rate", log.rates[-1], truth["lr_last"], room),
        ("rows", len(log.rates), truth["rows"], ROWS_WITHIN * truth["rows"]),
    ]
    if truth["clock"] == "step":
        last = truth["step_last"]
        pairs.append(("last step", log.steps[-1], last, LAST_STEP_WITHIN * last))
    wrong = [(name, got, true) for name, got, true, room in pairs if abs(got - true) > room]
    return ", ".join(f"{name} {got:g}, not {true:g}" for name, got, true in wrong)


def misnaming(log, truth):
    """What `identify` said, if the family can be told and it is another."""
    family = truth["family"]
    if not truth["shape_visible"] or family in (None, "other"):
        return ""
    try:
        found = identify(log)
    except ScheduleError as error:
        return f"{family}, but: {error}"
    if found.preset in PRESETS.get(family, {family}) and "knots" not in repr(found.schedule):
        return ""
    return f"{family}, not {repr(found.schedule)[:100]}"


def false_alarm(log, truth):
    """The faults that `check` reports for a run that has none."""
    if truth.get("verdict") != "follows" or truth.get("fault"):
        return ""
    try:
        report = check(log)
    except ScheduleError:
        return ""  # no verdict is no accusation
    return "" if report.ok else ", ".join(finding.code for finding in report.findings)


def score(folder, truth):
    try:
        log = read(folder / truth["file"])
    except ScheduleError as error:
        return Score("refused", str(error))
    if wrong := misreading(log, truth):
        return Score("misread", wrong)
    wrong = misnaming(log, truth)
    return Score("misnamed" if wrong else "right", wrong, false_alarm(log, truth))


def main(folder=WILD_LOGS):
    folder = Path(folder)
    counts = Counter()
    for truth in json.loads((folder / "truth.json").read_text()):
        result = score(folder, truth)
        counts[result.outcome] += 1
        alarm = ""
        if result.false_alarm:
            counts["false alarm"] += 1
            alarm = f"FALSE ALARM: {result.false_alarm}"
        print(f"{result.outcome:9}{truth['file'][:50]:52}{result.detail[:200]} {alarm}", flush=True)
    kinds = "right", "misnamed", "refused", "misread", "false alarm"
    print(", ".join(f"{counts[kind]} {kind}" for kind in kinds))


if __name__ == "__main__":
    main(*sys.argv[1:])
