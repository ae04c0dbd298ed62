"""How good the advice of `choose_peak` is, on sweeps over the peak at several lengths.

    python benchmarks/choose_peak.py [TABLE...]

A TABLE is a CSV file with the columns group, peak, loss, and steps or epochs. Each group is one
model. A TABLE may also be `data/dense_lr_bs_loss.csv` of github.com/step-law/steplaw, or the folder
that `forecast_train.py` wrote.

The advice from its two shortest lengths is judged at twice the longer, and beyond.
The excess loss is the loss at a peak, interpolated in ln(peak), less the best run's.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from lrkit.forecast import choose_peak

FEWEST_PEAKS = 3
LEAST_RATIO = 2
ADVISED, KEPT = "excess loss at the advised peak", "excess loss at the best short run's"


def read(path):
    """For each group and length, the final loss at each peak."""
    groups = defaultdict(lambda: defaultdict(dict))
    with Path(path).open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if "smooth loss" in row:  # Step Law's, with a group for each model and batch size
                row.update(group=(row["N"], row["bs"]), peak=row["lr"], steps=row["ti"])
                row["loss"] = row["smooth loss"]
            length = int(row.get("steps") or row["epochs"])
            groups[row["group"]][length][float(row["peak"])] = float(row["loss"])
    return groups


def read_small_models(folder):
    """The same for the small models, with a group for each model and decaying schedule."""
    from forecast_train import FORECAST, MULTIPLES, PEAK_FACTORS
    from small_models import CALIBRATION, TEST

    groups = defaultdict(dict)
    for path in folder.glob("*.npz"):
        task, saved = (CALIBRATION | TEST)[path.stem], np.load(path)
        peaks = [factor * task.peak for factor in PEAK_FACTORS]
        for multiple in MULTIPLES[1:]:
            finals = saved[f"validation-{multiple}"][:, :, -1].T.tolist()
            for schedule, losses in zip(FORECAST, finals, strict=True):
                if schedule != "constant":
                    by_peak = dict(zip(peaks, losses, strict=True))
                    groups[path.stem, schedule][multiple * task.steps] = by_peak
    return groups


def excess(losses, peak):
    """A peak beyond those that were tried counts as the nearest one."""
    peaks = sorted(losses)
    values = np.array([losses[each] for each in peaks])
    values = np.nan_to_num(values, nan=np.nanmax(values))
    return np.interp(np.log(peak), np.log(peaks), values) - values.min()


def cases(groups):
    """The advice, the best short run's peak, and the losses at the length that was asked for."""
    for group in groups.values():
        lengths = sorted(length for length in group if len(group[length]) >= FEWEST_PEAKS)
        runs = [(peak, n, loss) for n in lengths[:2] for peak, loss in group[n].items()]
        for length in lengths[2:]:
            if length >= LEAST_RATIO * lengths[1]:
                longer = group[lengths[1]]
                kept = list(longer)[np.nanargmin(list(longer.values()))]
                yield choose_peak(runs, length), kept, group[length]


def score(groups):
    found = list(cases(groups))
    given = [(choice, np.nanmin(list(long.values()))) for choice, _, long in found if choice.loss]
    misses = np.array([abs(choice.loss - best) for choice, best in given])
    errors = np.array([choice.error for choice, _ in given])
    figures = {
        "cases": len(found),
        ADVISED: np.mean([excess(long, choice.peak) for choice, _, long in found]),
        KEPT: np.mean([excess(long, p) for _, p, long in found]),
        "losses given": len(given),
    }
    if given:
        figures["loss error"], figures["stated error"] = misses.mean(), errors.mean()
        figures["within it"] = np.count_nonzero(misses <= errors)
    return figures


if __name__ == "__main__":
    default = Path(__file__).resolve().parents[2] / "shared" / "data" / "peak-sweeps"
    tables = sys.argv[1:] or sorted(default.glob("*.csv"))
    if not tables:
        sys.exit(f"{default} is absent.\n\n{__doc__}")
    for table in tables:
        print(Path(table).name)
        groups = read_small_models(Path(table)) if Path(table).is_dir() else read(table)
        for name, value in score(groups).items():
            print(f"  {name:36} {value:.3g}")
