"""Simulated runs: a schedule, a fault, a logging interval and a rounding, drawn from a seed.

The rates come from formulas written out here, so they owe nothing to lrkit's own.
"""

import math
import random
from dataclasses import dataclass, field

import numpy as np

from lrkit.logs import read

SHAPES = ["constant", "linear", "cosine", "exponential", "inverse_sqrt", "multistep", "wsd"]
FAULTS = [
    "too-fast",
    "too-slow",
    "per-epoch",
    "restarted",
    "stuck",
    "rebound",
    "wrong-peak",
    "lagging",
]
ROUNDINGS = {
    "none": repr,
    "float32": lambda rate: repr(float(np.float32(rate))),
    "5 digits": "{:.4e}".format,
    "3 digits": "{:.2e}".format,
    "8 decimals": "{:.8f}".format,
}
# Some programs cut the digits off, as slicing the text of a number does.
CUTS = {
    "cut to 3 digits": lambda rate: cut(rate, 3),
    "cut to 5 digits": lambda rate: cut(rate, 5),
}
# Most faults come in powers of two. These come from 3, 5, 6 or 7 devices, or from a wrong count.
ODD_FACTORS = [1.25, 1.5, 2.5, 3, 5, 6, 7, 12, 1.37]


def cut(rate, digits):
    mantissa, exponent = f"{rate:.14e}".split("e")
    return f"{mantissa[: digits + 1]}e{exponent}"


def rates_of(args, steps, t, swings=False):
    """The rate of updates `t`. With `swings`, a cosine goes on past its end, as in torch."""
    t = np.asarray(t, float)
    peak, warmup, end = args["peak"], args.get("warmup", 0), args.get("end", 0)
    begin = steps - args["decay"] if "decay" in args else warmup
    p = np.maximum((t - begin) / (steps - begin), 0)
    shape = args.get("decay_shape", "linear") if args["type"] == "wsd" else args["type"]
    p = p if swings and shape == "cosine" else np.minimum(p, 1)
    after = {
        "constant": lambda: peak + 0 * t,
        "linear": lambda: peak + (end - peak) * p,
        "cosine": lambda: end + (peak - end) * (1 + np.cos(np.pi * p)) / 2,
        "exponential": lambda: peak * (end / peak) ** p,
        "inverse_sqrt": lambda: peak * np.sqrt(warmup / np.maximum(t, 1)),
        "multistep": lambda: peak * args["factor"] ** sum(t >= m for m in args["milestones"]),
    }[shape]()
    return np.where(t < warmup, peak * t / max(warmup, 1), after)


def write(path, steps, rates, rounding="none"):
    spell = (ROUNDINGS | CUTS).get(rounding, rounding)
    pairs = zip(np.asarray(steps).tolist(), np.asarray(rates).tolist(), strict=True)
    path.write_text("step,lr\n" + "".join(f"{step},{spell(rate)}\n" for step, rate in pairs))
    return path


@dataclass
class Run:
    args: dict
    steps: int
    fault: str
    every: int
    rounding: str
    detail: dict = field(default_factory=dict)
    labels: np.ndarray = field(default=None, repr=False)
    rates: np.ndarray = field(default=None, repr=False)
    offset: int = 0

    def log(self, folder):
        return read(write(folder / "log.csv", self.labels, self.rates, self.rounding))

    @property
    def shows(self):
        """Whether three rows tell the fault from a healthy run, however it is aligned."""
        healthy = [rates_of(self.args, self.steps, self.labels + k) for k in (-1, 0, 1)]
        room = {"none": 1e-5, "float32": 1e-5, "5 digits": 3e-4}.get(self.rounding, 0.02)
        room = room * self.args["peak"]
        low, high = np.min(healthy, axis=0) - room, np.max(healthy, axis=0) + room
        return ((self.rates < low) | (self.rates > high)).sum() >= 3


def draw_schedule(rng, shape, odd=False):
    steps = rng.choice([400, 1000, 2500, 12_000, 100_000, rng.randrange(500, 30_000)])
    if odd:
        steps = rng.randrange(200, rng.choice([2000, 30_000]))
    peak = rng.choice([1e-5, 2e-5, 5e-5, 1e-4, 2.5e-4, 3e-4, 6e-4, 1e-3, 4e-3, 0.1])
    share = rng.choice([0.02, 0.03, 0.05, 0.1])
    warmup = rng.choice([math.ceil(share * steps), int(float(f"{share * steps:.0e}")), 0])
    args = {"type": shape, "peak": peak, "warmup": warmup}
    if shape in ("constant", "inverse_sqrt"):
        args["warmup"] = warmup or steps // 10
    if shape in ("linear", "cosine", "wsd"):
        args["end"] = peak * rng.choice([0, 0, 0.1, 0.01])
    if shape == "exponential":
        args["end"] = peak * rng.choice([0.1, 0.05, 0.01])
    if shape == "wsd":
        args["decay"] = round(steps * rng.choice([0.1, 0.2, 1 / 3]))
        args["decay_shape"] = rng.choice(["linear", "cosine"])
    if shape == "multistep":
        shares = rng.choice([[0.5], [0.5, 0.75], [0.3, 0.6, 0.9], [0.6, 0.8]])
        args |= {"milestones": [round(steps * s) for s in shares], "factor": rng.choice([0.1, 0.5])}
    return args, steps


def faulty(rng, args, steps, fault, t, odd=False):
    """The rates of updates `t` under a fault, and the fault's detail."""
    peak, seen = args["peak"], int(t[-1])
    if fault == "too-fast":
        factor = rng.choice(ODD_FACTORS if odd else [2, 3, 4, 8])
        return rates_of(args, steps, factor * t, rng.random() < 0.5), {"factor": factor}
    if fault == "too-slow":
        factor = rng.choice(ODD_FACTORS if odd else [2, 3, 4, 8, 16])
        if rng.random() < 0.5:
            return rates_of(args, steps, t / factor), {"factor": factor}
        later = {"milestones": [m * factor for m in args.get("milestones", [])]}
        return rates_of(args | later, steps * factor, t), {"factor": factor}
    if fault == "per-epoch":
        epoch = rng.randrange(max(seen // 20, 2), max(seen // 3, 3))
        return rates_of(args, steps, t // epoch), {"steps_per_epoch": epoch}
    if fault == "restarted":
        at = rng.randrange(seen // 5, seen * 4 // 5)
        return rates_of(args, steps, np.where(t < at, t, t - at)), {"at_step": at}
    if fault == "stuck":
        value = rng.choice([float(rates_of(args, steps, 0)), peak, 3 * peak])
        return 0 * t + value, {"value": value}
    if fault == "rebound":
        return rates_of(args, steps, t, swings=True), {"at_step": steps}
    if fault == "wrong-peak":
        factor = rng.choice(ODD_FACTORS if odd else [0.1, 0.25, 0.5, 2, 4, 8, 10, peak])
        return factor * rates_of(args, steps, t), {"factor": factor}
    skips = [rng.randrange(seen // 3) for _ in range(rng.randint(2, 6))] * (fault == "lagging")
    return rates_of(args, steps, np.maximum(t - sum(t > skip for skip in set(skips)), 0)), {}


def draw(seed, fault=None, share=1.0, odd=False):
    """A run whose log covers `share` of it. If it has a fault, the log shows that.

    An `odd` one has a length that is not round, a factor that is no power of two, and rates that
    are rounded or cut.
    """
    rng = random.Random(seed)
    fault = fault or rng.choice(FAULTS)
    while True:
        shape = "cosine" if fault == "rebound" else rng.choice(SHAPES)
        args, steps = draw_schedule(rng, shape, odd)
        stop = int(steps * (rng.uniform(1.15, 1.8) if fault == "rebound" else share))
        fitting = [n for n in (1, 5, 10, 20, 25, 50, 100, 500) if 15 <= stop / n <= 3000]
        if not fitting:
            continue
        roundings = ["5 digits", "3 digits", "8 decimals", *CUTS] if odd else [*ROUNDINGS]
        run = Run(args, steps, fault, rng.choice(fitting), rng.choice(roundings))
        run.labels, run.offset = np.arange(run.every, stop + 1, run.every), rng.choice([-1, 0])
        run.rates, run.detail = faulty(rng, args, steps, fault, run.labels + run.offset, odd)
        is_legible = run.rounding != "8 decimals" or not 0 < run.rates.max() < 1e-6
        if is_legible and (fault == "none" or run.shows):
            return run


def is_right(run, findings):
    """The right code first, with a factor within 5% and a step within one logging interval."""
    if run.fault == "none" or not findings:
        return run.fault == "none" and not findings
    detail = findings[0].detail
    return findings[0].code == run.fault and all(
        abs(detail[key] - true) <= (run.every if key == "at_step" else 0.05 * true)
        for key, true in run.detail.items()
    )


def is_owned_up(run, findings):
    """Whether a finding says that the log leaves the true cause, or its factor, open."""
    return bool(findings) and run.fault in [each.code for each in findings[0].alternatives]


def invented(run, found):
    """What an answer of `identify` claims about a healthy run that did not happen."""
    args = found.schedule.to_dict()
    claims = {
        "another preset": args["type"] != run.args["type"],
        "skipped updates": any("skips" in note for note in found.notes),
        "a warmup": "warmup" in args and not run.args["warmup"],
        "a start": "start" in args,
        "a floor": "end" in args and not run.args.get("end"),
    }
    return [claim for claim, is_made in claims.items() if is_made]


def error_of(run, found):
    """The largest difference between the log and an identified curve, as a share of the peak."""
    curve = found.schedule.over(found.steps)
    errors = (np.abs(curve(run.labels + k) - run.rates).max() for k in (-1, 0, 1))
    return min(errors) / run.args["peak"]


def has_true_numbers(run, found):
    """The preset's own name, peak and warmup, and its length and end if it has them."""
    args, curve = found.schedule.to_dict(), found.schedule.over(found.steps)
    same = args["type"] == run.args["type"] and math.isclose(args["peak"], run.args["peak"])
    # A warmup that ends before the first row may leave no trace.
    same &= args.get("warmup", 0) == run.args["warmup"] or run.args["warmup"] <= run.every
    if "end" in run.args:
        same &= abs(found.steps - run.steps) < run.every
        same &= abs(curve(found.steps) - run.args["end"]) < 2e-3 * run.args["peak"]
    return same
