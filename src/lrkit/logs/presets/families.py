"""The smooth presets that `identify` knows. To add one, write its decay and list it in `known`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from lrkit.logs.fitting import tuning
from lrkit.logs.fitting.solve import Values
from lrkit.logs.log import Floats
from lrkit.logs.presets.family import Family, Rise, WarmupJoint, along

_SHORTEST = 1e-9  # a timescale that the solver has moved to 0 or below is taken as this
EDEN_EPOCHS = 6  # the default of its `epoch_timescale`


def _ramp(preset: str, shape: str, /, *options: str, **given: Any) -> Family:
    """A preset that falls along one shape from the end of the warmup to the end of the run."""

    def decay(values: Values, since: Floats, origin: float) -> Floats:
        bends = {option: abs(values[option]) for option in options}
        return along(shape, values["peak"], values["end"], since, values["steps"] - origin, **bends)

    return Family(preset, ("steps", "end", *options), decay, shape, given)


def _wsd(shape: str) -> Family:
    def decay(values: Values, since: Floats, origin: float) -> Floats:
        turn = max(values["turn"], origin)
        falling = np.maximum(since + origin - turn, 0)
        return along(shape, values["peak"], values["end"], falling, values["steps"] - turn)

    given = {} if shape == "linear" else {"decay_shape": shape}
    return Family("wsd", ("steps", "turn", "end"), decay, shape, given)


def _power_law(preset: str, power: float, *numbers: str) -> Family:
    def decay(values: Values, since: Floats, origin: float) -> Floats:
        timescale = max(values.get("timescale", origin), _SHORTEST)
        return np.asarray(
            values["peak"] * (1 + since / timescale) ** -abs(values.get("power", power))
        )

    return Family(preset, numbers, decay)


def _constant(values: Values, since: Floats, origin: float) -> Floats:
    return np.full(len(since), values["peak"])


def _t5(values: Values, since: Floats, origin: float) -> Floats:
    hold = max(values["hold"], _SHORTEST)
    return np.asarray(values["peak"] * np.sqrt(hold / np.maximum(since + origin, hold)))


def _swinging_cosine(values: Values, since: Floats, origin: float) -> Floats:
    height = (1 + np.cos(np.pi * since / max(values["steps"] - origin, _SHORTEST))) / 2
    return np.asarray(values["end"] + (values["peak"] - values["end"]) * height)


def eden(epoch: int, is_first_epoch: bool) -> Family:
    """Eden with epochs of a known length. Within the first, their timescale leaves no trace."""

    def decay(values: Values, since: Floats, origin: float) -> Floats:
        slowing = 1 + (since / values["timescale"]) ** 2
        if not is_first_epoch:
            slowing *= 1 + (since // epoch * epoch / values["epoch_timescale"]) ** 2
        return np.asarray(values["peak"] * slowing**-0.25)

    if is_first_epoch:
        given = {"epoch": epoch, "epoch_timescale": EDEN_EPOCHS * epoch}
        return Family("eden", ("timescale",), decay, given=given, joint=WarmupJoint.FACTOR)
    numbers = "timescale", "epoch_timescale"
    return Family("eden", numbers, decay, given={"epoch": epoch}, joint=WarmupJoint.FACTOR)


CONSTANT = Family("constant", (), _constant)
LINEAR = _ramp("linear", "linear")
COSINE = _ramp("cosine", "cosine")
EXPONENTIAL = _ramp("exponential", "exponential")
POLYNOMIAL = _ramp("polynomial", "polynomial", "power")
ONE_CYCLE = replace(COSINE, preset="one_cycle", rise=Rise("cosine"))
SWINGING = replace(COSINE, decay=_swinging_cosine, rises_again=True)
WSD = tuple(map(_wsd, ("linear", "cosine", "1-sqrt", "exponential", "sqrt-remaining")))
INVERSE_SQRT = _power_law("inverse_sqrt", 0.5)
PLAIN = (CONSTANT, LINEAR, COSINE, EXPONENTIAL, INVERSE_SQRT, *WSD[:2], POLYNOMIAL)


def known() -> Iterator[tuple[Family, float]]:
    """Each family with its prior. Of two that fit equally well, the earlier wins."""
    for family in (CONSTANT, ONE_CYCLE, LINEAR, COSINE, EXPONENTIAL, INVERSE_SQRT):
        yield family, 0
    unusual = [_power_law("inverse_sqrt", 0.5, "timescale"), *WSD, POLYNOMIAL]
    for joint in (WarmupJoint.OVER, WarmupJoint.MEETING, WarmupJoint.FACTOR):
        unusual.append(replace(COSINE, joint=joint))
    unusual += [replace(LINEAR, joint=joint) for joint in (WarmupJoint.OVER, WarmupJoint.FACTOR)]
    unusual += [
        replace(POLYNOMIAL, joint=joint) for joint in (WarmupJoint.OVER, WarmupJoint.FACTOR)
    ]
    unusual += [SWINGING, replace(SWINGING, joint=WarmupJoint.OVER)]  # the second is EnCodec's
    for family in unusual:
        yield family, tuning.UNUSUAL_PRESET
    rare = [
        _ramp("rex", "rex"),
        _ramp("tanh", "tanh"),
        Family("t5", ("hold",), _t5),
        _power_law("inverse_time", 1),
        _power_law("inverse_time", 1, "timescale"),
        _power_law("power_law", 0.5, "power"),
        _power_law("power_law", 0.5, "timescale", "power"),
        _ramp("k_decay", "cosine", "k"),
        _ramp("k_decay", "linear", "k", shape="linear"),
    ]
    for family in rare:
        yield family, tuning.RARE_PRESET
