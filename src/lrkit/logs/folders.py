"""Find the files in a run's folder that may be its log, by their names and places alone."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lrkit.errors import ScheduleError

MAX_DEPTH = 5
MAX_ENTRIES = 100_000
_PACKED = re.compile(r"\.(gz|xz|bz2)$")
_CHECKPOINT = re.compile(r"checkpoint-\d+")
# What a trainer numbers or dates at each start: version_3, slurm-81234.out, Jan01_12-00-00_host.
_START_MARK = re.compile(
    r"version_\d+|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d[^/]*|run-\d{8}_\d{6}-\w+"
    r"|(?<![\d.])\d{2,4}([-_.]\d\d){2,}|(?<![\d])(?<!\d\.)\d{5,}"
)
_INSIDE_A_RUN = re.compile(r"checkpoint-\d+|train|validation|val|eval|metrics|params|vis_data")
_CONFIG = re.compile(r".*\.(yaml|yml|toml)|(args|config|hparams)\.json|\.hydra")
_NOT_SEARCHED = frozenset({"node_modules", "site-packages", "__pycache__", "venv"})


@dataclass(frozen=True)
class LogName:
    """A name that logs have.

    Args:
        pattern: A regular expression for the file's name in lower case, without .gz or the like.
        is_joined: Whether all such files of a run together make one log.
        is_proof: Whether such a file shows that its folder is one run's, and not a sweep's.
        handicap: How many folders deeper another log may lie, and still be preferred.
    """

    pattern: str
    is_joined: bool = False
    is_proof: bool = False
    handicap: int = 0


_CHECKPOINT_STATE = LogName(r"checkpoint-\d+/trainer_state\.json", is_proof=True)
_MLFLOW_METRIC = LogName(
    r"(?!)", is_joined=True, is_proof=True
)  # known by its folder, not by its name
_EVENTS = LogName(r".*tfevents.*", is_joined=True, is_proof=True)

LOG_NAMES = (  # likeliest first
    LogName(r"trainer_state\.json", is_proof=True),
    LogName(r"trainer_log\.jsonl", is_proof=True),
    _CHECKPOINT_STATE,  # older than a log beside it
    LogName(r"metrics\.csv", is_proof=True),
    _EVENTS,
    _MLFLOW_METRIC,
    LogName(r".*(log|history|metrics|results|summary|progress)[^/]*\.(csv|tsv|jsonl|ndjson)"),
    LogName(r".*(log|history|metrics|scalars)[^/]*\.json"),
    LogName(r".*\.(csv|tsv|jsonl|ndjson)"),
    # Console text has fewer digits than a table of the same run.
    LogName(
        r".*\.(log|out)(\.\w+)?|(.*[^a-z])?(log|stdout|train|score)[^/]*\.txt|log|stdout",
        handicap=2,
    ),
    LogName(r".*\.(err|txt|o\d+|e\d+)|stderr|\d[\d_]+\.json", handicap=MAX_DEPTH),
    # A log that was renamed for its model. The names left out are those of a saved model's files.
    LogName(r"(?!.*(config|token|vocab|index|args|hparams|lrkit)).*\.json", handicap=2 * MAX_DEPTH),
)


@dataclass(frozen=True)
class Candidate:
    """Files that may together be one log, oldest first."""

    files: tuple[Path, ...]
    name: LogName

    @property
    def is_checkpoint(self) -> bool:
        return self.name is _CHECKPOINT_STATE

    @property
    def modified(self) -> float:
        return max(path.stat().st_mtime for path in self.files)

    def series(self, folder: Path) -> str:
        """Its path without the marks of one start. Starts of one script share their series."""
        place = self.files[-1].parent if self.name.is_joined else self.files[-1]
        path = place.relative_to(folder).as_posix()
        return _CHECKPOINT.sub("*", _START_MARK.sub("*", _PACKED.sub("", path)))


def candidates(folder: Path) -> list[list[Candidate]]:
    """The possible logs in a folder, in ranks with the likeliest first, each in natural order."""
    ranks: dict[tuple[int, int], dict[Path, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in _files(folder):
        name = log_name(path)
        if name is None:
            continue
        home = _home(path, name)
        depth = max(len(home.parts) - len(folder.parts), 0)
        ranks[depth + name.handicap, LOG_NAMES.index(name)][
            home if name.is_joined else path
        ].append(path)
    found = []
    for rank in sorted(ranks):
        logs = [
            sorted(files, key=lambda path: natural(path.name)) for files in ranks[rank].values()
        ]
        logs.sort(key=lambda files: natural(str(files[-1])))
        found.append([Candidate(tuple(files), LOG_NAMES[rank[1]]) for files in logs])
    return found


def runs_in(folder: Path) -> list[Path]:
    """The runs in a folder, each a folder or a file that `read` takes. One run gives itself."""
    logs = [(path, name) for path in _files(folder) if (name := log_name(path))]
    own, below = _own_and_below(folder, logs)
    if any(name.is_proof for _, name in own):
        return [folder]
    runs = _runs_below(below)
    if any(child in runs for child in below):
        # A run that died before its first row has left only its config.
        runs += [child for child in folder.iterdir() if child not in runs and _is_dead(child, runs)]
    files = _files_of_runs(folder, own)
    if len(runs) > 1:  # beside several runs, text and summaries are about the whole sweep
        files = [path for path in files if _is_one_runs_table(path)]
    elif runs:
        return [folder]
    # Files that are no logs by their names may be the runs, where nothing else is.
    runs += files or ([] if runs else [path for path, _ in own if path.parent == folder])
    return sorted(runs, key=lambda run: natural(str(run))) if len(runs) > 1 else [folder]


Logs = list[tuple[Path, LogName]]


def _own_and_below(folder: Path, logs: Logs) -> tuple[Logs, dict[Path, Logs]]:
    """The logs of the folder itself, and those of each folder in it."""
    own: Logs = []
    below: dict[Path, Logs] = defaultdict(list)
    for path, name in logs:
        child = folder / path.relative_to(folder).parts[0]
        if child == path or _home(path, name) == folder or _INSIDE_A_RUN.fullmatch(child.name):
            own.append((path, name))
        else:
            below[child].append((path, name))
    return own, below


def _runs_below(below: dict[Path, Logs]) -> list[Path]:
    runs: list[Path] = []
    for folder, logs in below.items():
        own, deeper = _own_and_below(folder, logs)
        inner = [] if any(name.is_proof for _, name in own) else _runs_below(deeper)
        if len(inner) > 1:
            runs += inner
        elif inner or any(name.handicap < MAX_DEPTH for _, name in own):
            runs.append(folder)
    return runs


def _files_of_runs(folder: Path, own: Logs) -> list[Path]:
    """Files side by side are runs, unless their names differ only in the ending or the rank."""
    by_stem: dict[str, Path] = {}
    for path, name in sorted(own, key=lambda log: LOG_NAMES.index(log[1])):
        if path.parent == folder and name.handicap < MAX_DEPTH:
            plain = re.sub(r"[._-]?rank[_-]?\d+", "", _PACKED.sub("", path.name))
            by_stem.setdefault(Path(plain).stem, path)
    return list(by_stem.values())


def _is_one_runs_table(path: Path) -> bool:
    name = log_name(path)
    is_table = name is not None and not name.handicap
    return is_table and not re.search("summary|results|sweep", path.name.lower())


def _is_dead(folder: Path, runs: list[Path]) -> bool:
    holds_runs = any(folder in run.parents for run in runs)
    is_for_configs = folder.name.startswith((".", "conf"))
    return not holds_runs and not is_for_configs and _has_config(folder)


def _has_config(folder: Path) -> bool:
    return folder.is_dir() and any(_CONFIG.fullmatch(path.name) for path in folder.iterdir())


def log_name(path: Path) -> LogName | None:
    """The entry of `LOG_NAMES` that a file matches, if any."""
    name = _PACKED.sub("", path.name.lower())
    if re.fullmatch(_CHECKPOINT_STATE.pattern, f"{path.parent.name}/{name}"):
        return _CHECKPOINT_STATE
    found = next((each for each in LOG_NAMES if re.fullmatch(each.pattern, name)), None)
    if found is None and _metrics_folder(path):
        return _MLFLOW_METRIC
    return found


def _metrics_folder(path: Path) -> Path | None:
    """MLflow keeps a run's metrics in `metrics`, beside its `meta.yaml` and `params`."""
    for folder in path.parents:
        if folder.name == "metrics" and (not path.suffix or (folder.parent / "params").is_dir()):
            return folder
    return None


def _home(path: Path, name: LogName) -> Path:
    """The folder that a file counts as being in."""
    folder = path.parent
    if name is _CHECKPOINT_STATE:
        return folder.parent
    if name is _MLFLOW_METRIC:
        return (_metrics_folder(path) or folder).parent
    # TensorBoard's add_scalars("lr", {"head": ...}) writes into a folder "lr_head".
    is_one_series = re.match(r"(?i)(\w+_)?(lrs?|learning.?rates?|loss(es)?)_[^\d]", folder.name)
    if name is _EVENTS and is_one_series and any(folder.parent.glob("*tfevents*")):
        return folder.parent
    return folder


def _files(folder: Path) -> Iterator[Path]:
    entries = 0
    for root, folders, files in os.walk(folder):
        entries += len(folders) + len(files)
        if entries > MAX_ENTRIES:
            raise ScheduleError(
                f"it holds more than {MAX_ENTRIES:,} files. Name the log, or one run's folder."
            )
        here = Path(root)
        if len(here.relative_to(folder).parts) >= MAX_DEPTH:
            folders.clear()
        folders[:] = [name for name in folders if name[0] != "." and name not in _NOT_SEARCHED]
        for name in files:
            if name[0] != "." and (here / name).is_file():
                yield here / name


def natural(text: str) -> list[str]:
    """A key that sorts checkpoint-900 before checkpoint-1000."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]
