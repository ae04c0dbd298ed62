"""Score `read`, `identify` and `check` on real training logs with a known truth.

    python benchmarks/real_logs.py [FOLDER]
    python benchmarks/real_logs.py growing [FOLDER]    # false alarms of `check --follow`

FOLDER holds the logs and a `truth.json`; the default is ../shared/data/wild-logs, whose README
defines the fields and what counts as right.
"""

import json
import shutil
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lrkit import ScheduleError
from lrkit.logs import check, identify, read

WILD_LOGS = Path(__file__).parents[2] / "shared/data/wild-logs"
RATES_WITHIN, ROWS_WITHIN, LAST_STEP_WITHIN = 0.01, 0.1, 0.03
SHARES_WRITTEN = 0.03, 0.1, 0.3, 0.6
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


def is_healthy(log, truth):
    """The truth speaks only of the rates, and a loss that is NaN is a fault too."""
    follows = truth.get("verdict") == "follows" and not truth.get("fault")
    return follows and np.isfinite(log.losses).all()


def false_alarm(log, truth):
    """Why `check` does not pass a run that has no fault."""
    if not is_healthy(log, truth):
        return ""
    try:
        report = check(log)
    except ScheduleError:
        return ""  # no verdict is no accusation
    return "" if report.ok else f"{report.verdict}: {report.reason}"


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


def growing(folder=WILD_LOGS):
    """Cut each healthy log where it may have stood during its run, even within a line."""
    looks = alarms = 0
    for truth in json.loads((Path(folder) / "truth.json").read_text()):
        whole = Path(folder) / truth["file"]
        if not is_healthy(read(whole), truth):
            continue
        data = whole.read_bytes()
        with tempfile.TemporaryDirectory() as scratch:
            run = shutil.copytree(whole.parent, Path(scratch, "run"), copy_function=shutil.copyfile)
            for share in SHARES_WRITTEN:
                (run / whole.name).write_bytes(data[: int(share * len(data))])
                try:
                    report = check(run / whole.name)
                except ScheduleError:  # it has no row yet
                    continue
                looks += 1
                has_ended = (report.progress or 0) >= 1
                if report.certain or has_ended:
                    alarms += 1
                    print(f"{truth['file']} at {share:.0%}: {report.verdict}. {report.reason}")
    print(f"`check --follow` would have stopped too early at {alarms} of {looks} looks")


if __name__ == "__main__":
    if sys.argv[1:2] == ["growing"]:
        growing(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
