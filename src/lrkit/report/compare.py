"""The page of a comparison: the winner, the advice, the ranking and how the runs differ."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lrkit.comparing import Comparison, RankedRun
from lrkit.comparing.ranking import RunStatus
from lrkit.comparing.summary import RunSummary
from lrkit.logs import Finding
from lrkit.logs.diagnose import is_harmless
from lrkit.logs.findings import counted
from lrkit.report.compare_picture import MOST_IN_FILE, MOST_IN_TERMINAL, picture
from lrkit.report.forecast import decimals_for
from lrkit.report.page import Card, Heading, Page, Part
from lrkit.report.text import TextTable

USUAL_DECIMALS = 4
TIES = "Noise is the scatter of a run's last losses. Runs tie if it could explain their gap."
MOST_NAMED = 3  # runs in the verdict
LONGEST_SCHEDULE = 80  # characters in a cell. The JSON has the whole of a longer one.
MOST_SETTINGS = 8  # columns. The JSON has all.


def comparison_page(comparison: Comparison) -> Page:
    """The page of what `compare` found."""
    runs = comparison.runs
    setups = _setups(runs)
    details: list[Part] = [Heading("The ranking"), _ranking(comparison, setups)]
    details += [*[TIES] * any(run.rank for run in runs), *_remarks(runs)]
    if setups:
        details += [Heading("Settings in which the runs differ"), _settings(setups)]
    return Page(
        f"Comparison of {counted(len(runs), 'training run')}",
        _verdict(comparison),
        lead=[*_unlike(runs), *_advice(comparison), *_faults(runs)],
        picture=picture(comparison, MOST_IN_FILE),
        details=details,
        notes=comparison.ranking.notes if comparison.choice else comparison.notes,
        small_picture=picture(comparison, MOST_IN_TERMINAL),
    )


def _verdict(comparison: Comparison) -> str:
    best = comparison.best
    if not best:
        return "No run is ranked, since none has finished with a loss."
    if not any(run.rank for run in comparison.runs[1:]):
        return f"{best[0].name} is the only run that is ranked."
    loss = f"the lowest {comparison.loss_kind} loss"
    if len(best) == 1:
        return f"{best[0].name} has {loss}: {best[0].final_loss:.4g}."
    return f"{_some(best)} tie for {loss}, near {best[0].final_loss:.4g}."


def _some(runs: Sequence[RankedRun]) -> str:
    names = [run.name for run in runs]
    if len(names) > MOST_NAMED:
        names[MOST_NAMED - 1 :] = [f"{len(names) - MOST_NAMED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _unlike(runs: Sequence[RankedRun]) -> Iterator[str]:
    """What else sets the first run apart, which may be why it is first."""
    first = runs[0]
    if first.rank and first.settings:
        own = [f"{key}={value}" for key, value in first.settings.items()]
        own[MOST_NAMED:] = ["…"] * (len(own) > MOST_NAMED)
        yield f"The runs differ in more than their schedule. {first.name} has {', '.join(own)}."


def _advice(comparison: Comparison) -> Iterator[Card]:
    choice = comparison.choice
    if choice is None:
        return
    entries = []
    if choice.peak_range:
        lowest, highest = choice.peak_range
        entries.append(("Range", f"The best probably lies between {lowest:.2g} and {highest:.2g}."))
    if choice.loss and choice.error:
        decimals = decimals_for(choice.error)
        entries.append(("Loss", f"Expect {choice.loss:.{decimals}f} ±{choice.error:.{decimals}f}."))
    entries += [("Note", note) for note in (*comparison.advice.notes, *choice.notes)]
    length = f"{choice.steps:,} {comparison.advice.unit}s"
    yield Card(f"For {length}, use a peak of {choice.peak:.3g}.", entries, "good")


def _faults(runs: Sequence[RankedRun]) -> Iterator[Card]:
    """Each kind of fault once, in the words of its best run."""
    found: dict[str, tuple[Finding, list[RankedRun]]] = {}
    for run in runs:
        for finding in run.summary.findings if run.summary else ():
            if not is_harmless(finding):
                found.setdefault(finding.code, (finding, []))[1].append(run)
    for code, (finding, faulty) in found.items():
        evidence = finding.evidence if len(faulty) == 1 else f"In the first: {finding.evidence}"
        yield Card(f"{code} in {_some(faulty)}. {evidence}", [("Fix", finding.fix)], "bad")


# The tables


def _setups(runs: Sequence[RankedRun]) -> list[Mapping[str, Any]]:
    """The different combinations of settings, that of the best run first."""
    setups: list[Mapping[str, Any]] = []
    for run in runs:
        if run.settings and run.settings not in setups:
            setups.append(run.settings)
    return setups


def _setup_name(index: int) -> str:
    """A to Z, and then AA."""
    return (_setup_name(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def _settings(setups: Sequence[Mapping[str, Any]]) -> TextTable:
    keys = list(dict.fromkeys(key for setup in setups for key in setup))
    shown, more = keys[:MOST_SETTINGS], ["…"] * (len(keys) > MOST_SETTINGS)
    rows = [
        [_setup_name(index), *(str(setup.get(key, "")) for key in shown), *more]
        for index, setup in enumerate(setups)
    ]
    return TextTable(["settings", *shown, *more], rows, left=len(rows[0]))


def _ranking(comparison: Comparison, setups: Sequence[Mapping[str, Any]]) -> TextTable:
    runs = comparison.runs
    noises = [run.loss.noise for run in runs if run.rank and run.loss and run.loss.noise]
    decimals = decimals_for(min(noises)) if noises else USUAL_DECIMALS
    words = ["rank", "run", "schedule", "check", *["settings"] * bool(setups)]
    columns = [*words, "peak", "length", "loss", "noise"]
    headers = [f"{comparison.loss_kind} loss" if key == "loss" else key for key in columns]
    cells = (_cells(run, decimals, setups) for run in runs)
    return TextTable(headers, [[row.get(key, "") for key in columns] for row in cells], len(words))


def _cells(row: RankedRun, decimals: int, setups: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """The cells that a run fills, by their columns."""
    cells = {"rank": _place(row), "run": row.name}
    if run := row.summary:
        cells["check"] = run.verdict
        cells["length"] = f"{run.length:,.10g}{' epochs' * (run.unit == 'epoch')}"
        if run.schedule:
            cells["schedule"] = _schedule(run)
            cells["peak"] = f"{'' if run.peak_is_known else 'at least '}{run.peak:.3g}"
    if row.settings:
        cells["settings"] = _setup_name(setups.index(row.settings))
    if row.loss and row.status is RunStatus.DIVERGED:
        cells["loss"] = f"{row.loss.final:.4g}"
    elif row.loss:
        cells["loss"] = f"{row.loss.final:.{decimals}f}"
        cells["noise"] = (
            f"±{row.loss.noise:.{decimals}f}{' or more' * (not row.loss.noise_is_known)}"
        )
    return cells


def _place(row: RankedRun) -> str:
    if row.status is not RunStatus.FINISHED:
        return str(row.status.value)
    if row.rank is None:
        return "no loss"
    return f"{row.rank} tie" if row.tie else str(row.rank)


def _schedule(run: RunSummary) -> str:
    """The schedule as it is typed on the command line, but for its peak."""
    if run.schedule is None or run.preset is None:
        return "no preset"
    arguments = run.schedule.to_dict()
    if arguments.pop("type") == run.preset:
        arguments.pop("peak", None)
        words = " ".join([run.preset, *(f"{k}={_word(value)}" for k, value in arguments.items())])
    else:
        words = repr(run.schedule)  # an expression that is built on the preset
    return words if len(words) <= LONGEST_SCHEDULE else f"{words[:LONGEST_SCHEDULE]}…"


def _word(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(_word, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _remarks(runs: Sequence[RankedRun]) -> Iterator[str]:
    """A line for each run that has a finding, a note or no rank. Equal lines are joined."""
    runs_by_remark: dict[str, list[str]] = {}
    for row in runs:
        sentences = [row.reason] if row.reason else []
        if row.summary:
            sentences += [finding.evidence for finding in row.summary.findings]
            sentences += row.summary.notes
        if sentences:
            runs_by_remark.setdefault(" ".join(sentences), []).append(row.name)
    for remark, names in runs_by_remark.items():
        yield f"{', '.join(names)}: {remark}"
