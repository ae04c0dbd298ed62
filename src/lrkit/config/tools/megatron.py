"""Megatron-LM's arguments, with `train_iters` or `train_samples`, and `rampup_batch_size`.

Its clock counts samples, so a boundary may lie between two updates. `lr_warmup_fraction` is a share
of the decay's length. WSD's `exponential` is lrkit's shape `halving`. `step_batch_size_schedule`
and lengths in tokens are refused.
"""

# Source: `core/optimizer_param_scheduler.py`.

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from lrkit.config.settings import REQUIRED, Settings, is_list, without_zeros
from lrkit.config.tool import Confidence, Data, Tool, has_any
from lrkit.errors import ScheduleError, shown
from lrkit.schedule import units
from lrkit.schedule.base import Schedule
from lrkit.schedule.presets import decays, endless
from lrkit.schedule.primitives import chain, hold, ramp

_STYLES = ("linear", "cosine", "constant", "inverse-square-root", "WSD")
_WSD_SHAPES = {
    "exponential": "halving",
    "linear": "linear",
    "cosine": "cosine",
    "minus_sqrt": "1-sqrt",
}
_LENGTH_KEYS = ("train_iters", "train_samples")
_OWN_KEYS = (
    *("lr_decay_style", "lr_warmup_fraction", "lr_warmup_iters", "lr_warmup_samples"),
    *("lr_decay_samples", "tensor_model_parallel_size"),
)
# Megatron-DeepSpeed's clock of tokens, and batch sizes that change in steps of tokens.
_UNMODELLED_KEYS = ("lr_decay_tokens", "lr_warmup_tokens", "step_batch_size_schedule")
_MAX_BATCH_SIZES = 1000


class _Curve(NamedTuple):
    """The scheduler's arguments. Lengths are in the ticks of some clock, and need not be whole."""

    style: str
    peak: float
    start: float
    end: float
    warmup: Fraction
    decay_end: Fraction
    wsd_decay: Fraction
    wsd_shape: str

    def in_ticks(self, per_unit: Fraction | int) -> "_Curve":
        """The same curve on a clock that ticks `per_unit` times as often."""
        return self._replace(
            warmup=self.warmup * per_unit,
            decay_end=self.decay_end * per_unit,
            wsd_decay=self.wsd_decay * per_unit,
        )

    def ticks_for_whole_lengths(self) -> int:
        """How much faster a clock must tick for all lengths to be whole numbers."""
        lengths = self.warmup, self.decay_end, self.wsd_decay
        return math.lcm(*(length.denominator for length in lengths))


def recognises(data: Data) -> Confidence:
    """`lr` and a length in Megatron's words, beside one of its own keys."""
    flat = _arguments(data)
    own_keys = [key for key in _OWN_KEYS if key in flat]
    if "lr" not in flat:
        return Confidence.NONE
    if has_any(flat, *_LENGTH_KEYS) and (own_keys or "global_batch_size" in flat):
        return Confidence.FAMILY
    return Confidence.WEAK if "lr_decay_style" in flat and len(own_keys) > 1 else Confidence.NONE


def _arguments(data: Data) -> dict[Any, Any]:
    """The arguments by their names in Python. Megatron's YAML files spell them as flags."""
    inner = data.get("MODEL_ARGS")
    given = inner if isinstance(inner, Mapping) else data
    return {str(key).lstrip("-").replace("-", "_"): value for key, value in given.items()}


def read(settings: Settings, rate: float = REQUIRED, style: str = "linear") -> Schedule:
    """The rate of each iteration. ms-swift passes its own default rate and style."""
    settings.data = _arguments(settings.data)
    for key in _UNMODELLED_KEYS:
        if value := settings.raw(key):
            raise ScheduleError(
                f"{key}={shown(value)} is not modelled. Write the schedule with lrkit, in tokens."
            )
    settings.note_caveat("decoupled_lr", "the embeddings have a curve of their own")
    iterations = settings.count("train_iters", None) or None
    samples = settings.count("train_samples", None)
    if iterations is None and not samples:
        settings.note_length(epochs=settings.raw("num_train_epochs"))
        return _on_updates(settings, _curve(settings, "iters", settings.run_steps(), rate, style))
    # Once it has started, Megatron fills in `train_iters` from `train_samples`.
    if not samples:
        assert iterations is not None
        curve = _curve(settings, "iters", iterations, rate, style)
        if not settings.raw("rampup_batch_size"):
            settings.note_length(steps=iterations)
            return _lasting(_on_updates(settings, curve), iterations)
        raise ScheduleError("rampup_batch_size needs train_samples in place of train_iters.")
    curve = _curve(settings, "samples", samples, rate, style)
    if settings.raw("rampup_batch_size"):
        return _with_growing_batches(settings, curve, samples)
    batch = settings.count("global_batch_size", least=1)
    iterations = max(samples // batch, 1)
    settings.note_length(steps=iterations)
    return _lasting(_on_updates(settings, curve.in_ticks(Fraction(1, batch))), iterations)


def _curve(settings: Settings, unit: str, total: int, rate: float, style: str) -> _Curve:
    """The arguments, in the `unit` of the run's length: "iters" or "samples"."""
    other_unit = "samples" if unit == "iters" else "iters"
    for name in "lr_decay", "lr_warmup", "lr_wsd_decay":
        settings.note_ignored(f"{name}_{other_unit}", f"the run's length is in {unit}")
    style = settings.choice("lr_decay_style", _STYLES, style)
    peak, end = settings.number("lr", rate), settings.number("min_lr", 0)
    start = settings.number("lr_warmup_init", 0)
    settings.drop_defaults("lr_warmup_init")
    if max(start, end) > peak:
        raise ScheduleError(f"min_lr and lr_warmup_init must not be above lr={peak}. Lower them.")
    decay_end = Fraction(settings.count(f"lr_decay_{unit}", None, least=1) or total)
    fraction = settings.share("lr_warmup_fraction", None)
    if fraction is None:
        warmup = Fraction(settings.count(f"lr_warmup_{unit}", 0))
    else:
        warmup = units.exact(fraction) * decay_end
        settings.note_ignored(f"lr_warmup_{unit}", "lr_warmup_fraction takes its place")
    if warmup >= decay_end:
        raise ScheduleError(
            f"The warmup of {float(warmup):g} {unit} is not over before the decay ends, at "
            f"{decay_end}, and Megatron stops with an error. Shorten it."
        )
    if style == "constant":
        settings.note_ignored("min_lr", 'the style "constant" does not decay')
    wsd_decay = settings.option_of("WSD", style, f"lr_wsd_decay_{unit}", units.whole, REQUIRED)
    wsd_shape = "linear"
    settings.allow("lr_wsd_decay_style")
    if style == "WSD":
        wsd_shape = _WSD_SHAPES[settings.choice("lr_wsd_decay_style", _WSD_SHAPES, "exponential")]
    return _Curve(style, peak, start, end, warmup, decay_end, Fraction(wsd_decay or 0), wsd_shape)


def _on_updates(settings: Settings, curve: _Curve) -> Schedule:
    """The schedule of a curve whose lengths are in updates."""
    ticks = curve.ticks_for_whole_lengths()
    if curve.style == "inverse-square-root" and not curve.warmup:
        ticks = settings.count("global_batch_size", least=1)  # it then decays from the first sample
    schedule = _schedule(curve.in_ticks(ticks))
    return schedule if ticks == 1 else schedule.stretch(1 / ticks)


def _schedule(curve: _Curve) -> Schedule:
    """The schedule of a curve whose lengths are whole numbers."""
    peak, warmup, decay_end = curve.peak, int(curve.warmup), int(curve.decay_end)
    common: dict[str, Any] = {
        "peak": peak,
        **without_zeros(warmup=warmup, start=curve.start if warmup else 0),
    }
    if curve.style == "constant":
        return endless.constant(**common)
    if curve.style == "inverse-square-root":
        return _inverse_square_root(curve)
    common |= {**without_zeros(end=curve.end), "length": decay_end}
    if curve.style in ("linear", "cosine"):
        return {"linear": decays.linear, "cosine": decays.cosine}[curve.style](**common)
    decay = int(curve.wsd_decay)
    if warmup + decay <= decay_end:
        return decays.wsd(decay=decay, decay_shape=curve.wsd_shape, **common)
    # The decay is under way when the warmup ends, at the peak.
    rise = ramp(warmup, start=curve.start, end="100%").until(warmup + 1 if warmup else 0)
    fall = ramp(decay, start="100%", end=curve.end, shape=curve.wsd_shape)
    return chain(rise, fall.shift(decay - decay_end + (warmup + 1 if warmup else 0)), peak=peak)


def _inverse_square_root(curve: _Curve) -> Schedule:
    """It never falls below the end's level, and drops to that level once the decay is over."""
    warmup = int(curve.warmup)
    rise = ramp(warmup, start=curve.start, end="100%") if warmup else hold(1)
    timescale = max(warmup, 1)
    fall = endless.inverse_sqrt(timescale=timescale).clip(low=curve.end)
    decay = int(curve.decay_end) + 1 - timescale
    return chain(rise, fall.until(decay), hold(1, level=curve.end), peak=curve.peak)


def _lasting(schedule: Schedule, iterations: int) -> Schedule:
    """The schedule with the run's length, which may differ from that of its decay."""
    if schedule._args.get("length") == iterations:
        return schedule
    return schedule.until(iterations)


def _three_counts(name: str, value: Any) -> tuple[int, ...]:
    numbers = value.split() if isinstance(value, str) else value
    if not is_list(numbers) or len(numbers) != 3:
        raise ScheduleError(f"{name}={shown(value)} is not a start, an increment and a length.")
    return tuple(units.whole(name, number) for number in numbers)


def _with_growing_batches(settings: Settings, curve: _Curve, samples: int) -> Schedule:
    """Each batch size reads the curve of samples at its own speed."""
    first, increment, ramp_samples = settings.get("rampup_batch_size", _three_counts)
    last = settings.count("global_batch_size", least=1)
    increments = (last - first) // increment
    if not 0 < increments < _MAX_BATCH_SIZES:
        raise ScheduleError(
            f"rampup_batch_size must reach global_batch_size={last} in 1 to {_MAX_BATCH_SIZES} "
            "increments. Correct it."
        )
    ticks = curve.ticks_for_whole_lengths()
    by_sample = _schedule(curve.in_ticks(ticks))
    parts, consumed, total = [], 0, 0
    for index in range(increments + 1):
        if index < increments:
            batch, stop = (
                first + index * increment,
                Fraction(ramp_samples * (index + 1), increments),
            )
            updates = math.ceil((min(stop, Fraction(samples)) - consumed) / batch)
        else:
            batch, updates = last, (samples - consumed) // last
        if updates > 0:
            parts.append(
                by_sample.shift(consumed * ticks).stretch(1 / (batch * ticks)).until(updates)
            )
            consumed, total = consumed + updates * batch, total + updates
    settings.note_length(steps=total)
    return chain(*parts)


TOOL = Tool("Megatron", (), recognises, read)
