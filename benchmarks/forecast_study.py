"""How often the forecast's 90% interval holds, on the runs that set its constants and on others.

    python benchmarks/forecast_study.py [--small FOLDER] [--mpl FOLDER] [--schaipp FOLDER]

--small    what `forecast_train.py` wrote
--mpl      <size>/<name>.csv, the loss curves of github.com/thu-yao-01-luo/MultiPowerLaw
--schaipp  the folder data/ of github.com/fabian-sp/lr-scheduling
"""

import argparse
import json
import runpy
import warnings
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

import lrkit
from lrkit.forecast import Run, fit
from lrkit.forecast import model as forecast_model

LAST_SHARE = 0.05  # a training loss is noisy, so its outcome is the mean over this end of the run
LEAST_RATIO = 1.5  # of a public run's length to the fitted one, for it to be forecast


class Case(NamedTuple):
    """One fit. Each of `later` holds only the losses whose mean is its outcome."""

    group: str
    model: str
    fitted: list
    later: list
    multiples: list  # for each of `later`, the row of the table that it counts in


def ending(run, rows=1):
    return Run(run.lr, run.steps[-rows:], run.loss[-rows:], run.name)


def small_models(folder):
    """For each model and peak: fits on two and on three validation losses, and on training ones."""
    from forecast_train import FITTED, FORECAST, LOG_EVERY, MULTIPLES, PEAK_FACTORS, rates_of
    from small_models import CALIBRATION, TEST

    def runs(task, saved, kind, multiple, peak):
        rates, losses = rates_of(task, multiple)[peak], saved[f"{kind}-{multiple}"][peak]
        every = rates.shape[1] // losses.shape[1]
        steps = np.arange(every, rates.shape[1] + 1, every) - 1
        if kind == "training":
            steps -= LOG_EVERY // 2
        names = FITTED if multiple == 1 else FORECAST
        return [
            Run(lr, steps, loss, name) for lr, loss, name in zip(rates, losses, names, strict=True)
        ]

    for role, tasks in {"calibration": CALIBRATION, "test": TEST}.items():
        for name, task in tasks.items():
            if not (folder / f"{name}.npz").exists():
                continue
            saved = np.load(folder / f"{name}.npz")
            for peak in range(len(PEAK_FACTORS)):
                for kind, counts in {"validation": (2, 3), "training": (3,)}.items():
                    later, multiples = [], []
                    for multiple in MULTIPLES[1:]:
                        for run in runs(task, saved, kind, multiple, peak):
                            rows = round(LAST_SHARE * len(run.loss)) if kind == "training" else 1
                            later.append(ending(run, rows))
                            multiples.append(f"{multiple}x")
                    fitted = runs(task, saved, kind, 1, peak)
                    for count in counts:
                        group = f"small models, {role}, {kind} loss"
                        yield Case(group, name, fitted[:count], later, multiples)
                    if kind == "validation":
                        yield Case(group, name, fitted[:2], [ending(fitted[2])], ["1x"])
                        # The first 40% of the constant and the cosine run, for the longest ones.
                        fitted = [cut(run, task.steps * 4 // 10) for run in fitted[::2]]
                        longest = later[-len(FORECAST) :]
                        yield Case(group, name, fitted, longest, ["25x"] * len(longest))


def multi_power_law(folder):
    """For each size: the paper's three runs, whole and cut to a third, forecast all longer ones."""
    split = runpy.run_path(str(Path(__file__).with_name("forecast.py")))
    for size in split["PUBLISHED"]:
        seen, unseen = (
            [split["read"](folder / size, name) for name in split[part]] for part in ("FIT", "TEST")
        )
        for length in 24_000, 12_000:
            fitted = [cut(run, length) for run in seen]
            later = [ending(run) for run in unseen if len(run.lr) >= length]
            multiples = ["to 6x"] * len(later)
            yield Case("Luo et al., calibration", size, fitted, later, multiples)


def cut(run, length):
    kept = run.steps < length
    return Run(run.lr[:length], run.steps[kept], run.loss[kept], run.name)


def read_schaipp(path):
    """A run's settings and its validation loss. A cooldown's log starts where it branches off."""
    logged = json.loads(path.read_text(encoding="utf-8"))
    settings, training, validation = logged["config"], *map(logged["history"].get, ("train", "val"))
    rates = {0: 0, settings["warmup_steps"]: settings["lr"]}
    rates |= dict(zip(training["iter"], training["train_lr"], strict=True))
    losses = dict(zip(validation["iter"], validation["val_loss"], strict=True))
    known = sorted(rates)
    lr = np.interp(np.arange(max(losses) + 1), known, [rates[step] for step in known])
    return settings, Run(lr, list(losses), list(losses.values()), path.stem)


def schaipp(folder):
    """For each model and peak: its constant run and its shortest cooldown forecast the rest."""
    groups = defaultdict(list)
    for path in sorted(folder.glob("*.json")):
        settings, run = read_schaipp(path)
        role = "124M, calibration" if "124" in path.name.split("_")[0] else "other sizes, test"
        model = (settings[key] for key in ("dataset", "model", "n_layer", "n_embd", "lr"))
        groups[role, " ".join(map(str, model))].append((settings, run))
    for (role, model), runs in groups.items():
        by_decay = defaultdict(list)
        for settings, run in runs:
            if settings["scheduler"] == "wsd":
                by_decay[settings["wsd_fract_decay"]].append(run)
        if not by_decay[0] or not by_decay[0.2]:
            continue
        cooldown = min(by_decay[0.2], key=lambda run: len(run.lr))
        fitted = [cut(by_decay[0][0], len(cooldown.lr)), cooldown]
        later = [ending(run) for _, run in runs if len(run.lr) >= LEAST_RATIO * len(cooldown.lr)]
        yield Case(f"Schaipp et al., {role}", model, fitted, later, ["to 3.3x"] * len(later))


def outcomes(case):
    """For each later run: the forecast less the outcome, the stated error, and the outcome."""
    model = fit(case.fitted)
    for run in case.later:
        miss = model.predict(run.lr, run.steps).mean() - run.loss.mean()
        yield miss, model.error(run.lr, run.steps).mean(), run.loss.mean()


def print_table(title, results):
    print(f"\n{title:52} forecasts  given  held   median miss  median ±  (% of the loss)")
    for name, rows in results.items():
        misses, errors, losses = np.array(rows).T
        given = np.isfinite(errors)
        line = f"{name:52} {len(rows):9} {given.sum():6}"
        if given.any():
            misses, errors = np.abs(misses / losses)[given], (errors / losses)[given]
            line += f" {np.mean(misses <= errors):5.0%} {np.median(misses):13.2%}"
            line += f" {np.median(errors):9.2%}"
        print(line)


def main():
    sources = {"small": small_models, "mpl": multi_power_law, "schaipp": schaipp}
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in sources:
        parser.add_argument(f"--{name}", type=Path)
    folders = {name: folder for name, folder in vars(parser.parse_args()).items() if folder}
    if not folders:
        parser.error("name at least one folder")
    warnings.simplefilter("ignore", lrkit.ScheduleWarning)
    forecast_model.FARTHEST = np.inf  # to show what the limit guards against
    by_length, by_model = defaultdict(list), defaultdict(list)
    for name, folder in folders.items():
        for case in sources[name](folder):
            for multiple, outcome in zip(case.multiples, outcomes(case), strict=True):
                by_length[f"{case.group}, {multiple}"].append(outcome)
                if multiple not in ("1x", "25x") and "training" not in case.group:
                    by_model[case.model].append(outcome)
    print_table("by length", by_length)
    print_table("by model", by_model)


if __name__ == "__main__":
    main()
