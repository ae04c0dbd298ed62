"""A fitted law: its forecasts, their errors and its file."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from lrkit.errors import ScheduleError, spelled, warn
from lrkit.files import FileKind, Output, PathLike
from lrkit.forecast.history import DECAY, TRAINING, RateHistory
from lrkit.forecast.interval import DECAY_DOUBT, FARTHEST, LENGTH_DOUBT, Uncertainty, growth_of
from lrkit.forecast.law import VARIANT_DISTANCE, Floats, Law, Steps, warmup_of
from lrkit.forecast.runs import as_rates, as_steps

FORMAT = 1
MOST_BYTES = 1_000_000  # a model's file has about 2,000
SAME_PEAK = 1.05  # peaks within this ratio count as one
FLAT_SCALE = 1e-9  # of the floor; a flat loss leaves a `scale` of rounding noise, of either sign


def _is_model(head: bytes) -> bool:
    fields = json.loads(head)
    return isinstance(fields, dict) and fields.keys() >= {"format", "law", "variants"}


MODEL = FileKind("a forecast model", _is_model)


def advice_on_peaks() -> str:
    """The sentence that points a user with several peaks to the tool for them."""
    tool = spelled("lrkit.forecast.choose_peak or `lrkit compare`", "`lrkit compare`")
    return f"To choose between peaks, use {tool}."


def loss_falls(law: Law) -> bool:
    """Whether the loss falls with training, which is the law's premise."""
    return law.scale > FLAT_SCALE * abs(law.floor)


@dataclass(frozen=True)
class Model:
    """How the loss follows from the rates, for one model, data set and peak. `fit` makes it.

    Args:
        law: The fitted parameters of the loss formula, a Multi-Power Law.
        peak: The peak of the fitted runs.
        warmup: Their typical warmup, in updates.
        first_step: The first step that was fitted. No earlier loss is forecast.
        longest: The last step that was fitted.
        progress: The most progress, as the formula counts it, that a fitted run made.
        scatter: How far a stretch of a run lies from the formula, as a standard deviation.
        variants: Laws a tenth of a standard deviation away, along each axis of the uncertainty.
        notes: Reasons to doubt the fit.
    """

    law: Law
    peak: float
    warmup: int
    first_step: int
    longest: int
    progress: float
    scatter: float
    variants: tuple[Law, ...] = ()
    notes: tuple[str, ...] = ()

    def predict(self, rates_or_curve: Any, steps: Any = None) -> Floats:
        """The loss of a run with these rates. Another peak than the fitted one gives a warning.

        Args:
            rates_or_curve: The rate of every update, as an array or a `Curve`.
            steps: Where the loss is wanted; by default at every step. The loss at step `s`
                follows the rates `[0..s]`. The result has the shape of `steps`.
        """
        rates = as_rates(rates_or_curve, "rates_or_curve")
        if not self._has_own_peak(rates):
            warn(self._other_peak_note(rates))
        history, shape = self._history(rates, steps)
        return history.loss(self.law).reshape(shape)

    def error(self, rates_or_curve: Any, steps: Any = None) -> Floats:
        """Half the width of an interval around `predict` that is meant to hold 90% of outcomes.

        It is infinite where nothing is forecast: at another peak, in the warmup and first steps.
        It is also infinite, with a warning that says why, where no interval can be trusted: far
        beyond the fitted length, and if the fitted runs' loss does not fall.

        Args:
            rates_or_curve: As for `predict`.
            steps: As for `predict`.
        """
        rates = as_rates(rates_or_curve, "rates_or_curve")
        history, shape = self._history(rates, steps)
        if reason := self._why_no_interval(int(history.steps.max(initial=0))):
            warn(reason)
        return self._errors(rates, history.steps, self._uncertainty(history)).reshape(shape)

    def save(self, path: PathLike) -> None:
        """Write the model as about 2 kB of JSON. Only an earlier model is replaced.

        Args:
            path: The file to write.
        """
        fields = {"format": FORMAT, **asdict(self), "law": self.law._asdict()}
        Output(path, MODEL).write(json.dumps(fields) + "\n")

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        """Read a model.

        Args:
            path: A file that `save` wrote.
        """
        try:
            with Path(path).open("rb") as file:
                return cls._from_fields(json.loads(file.read(MOST_BYTES)))
        except OSError as error:
            raise ScheduleError(f"Cannot read {path}: {error.strerror}.") from None
        except KeyError as error:
            cause = f"it lacks {error}"
        except (ValueError, TypeError, RecursionError, msgspec.ValidationError) as error:
            cause = str(error)
        raise ScheduleError(
            f"{path} is no forecast model that this lrkit reads: {cause}. Fit it again."
        )

    @classmethod
    def _from_fields(cls, fields: Any) -> "Model":
        if fields["format"] != FORMAT:
            raise ValueError(f"its format is {fields['format']!r}, not {FORMAT}")
        model = msgspec.convert(fields | {"law": Law(**fields["law"])}, cls)
        laws = np.array([model.law, *model.variants])
        sizes = [model.peak, model.progress, model.scatter, model.longest]
        positive = np.append(laws[:, : Law._fields.index("floor")], sizes)
        if not (np.isfinite(np.append(laws, positive)).all() and (positive > 0).all()):
            raise ValueError("a parameter is out of range")
        return model

    def _history(self, rates: Floats, steps: Any) -> tuple[RateHistory, tuple[int, ...]]:
        """The rates as the law takes them, and the shape of `steps`."""
        wanted = np.arange(len(rates)) if steps is None else as_steps(steps, len(rates))
        return RateHistory(rates / self.peak, wanted.ravel()), wanted.shape

    def _is_within_law(self, rates: Floats, steps: Steps) -> NDArray[np.bool_]:
        """At which of these steps the law gives a loss."""
        return (steps >= max(warmup_of(rates), self.first_step)) & self._has_own_peak(rates)

    def _why_no_interval(self, step: int) -> str | None:
        if not loss_falls(self.law):
            return "No interval is given, since the fitted runs' loss does not fall with training."
        if step > FARTHEST * self.longest:
            return (
                f"No interval is given for a run {step / self.longest:.0f} times as long as the "
                f"fitted ones: beyond {FARTHEST} times none can be trusted. For one, fit runs of "
                f"at least {math.ceil(step / FARTHEST) + 1:,} steps."
            )
        return None

    def _errors(self, rates: Floats, steps: Steps, uncertainty: Uncertainty) -> Floats:
        trusted = self._is_within_law(rates, steps) & (steps <= FARTHEST * self.longest)
        trusted &= loss_falls(self.law)
        return np.where(trusted, uncertainty.half_width(), np.inf)

    def _uncertainty(self, history: RateHistory) -> Uncertainty:
        law = self.law
        terms, loss = history.terms(law), history.loss(law)
        beyond = np.maximum(self.progress**-law.alpha - terms[:, TRAINING], 0)
        rows = [DECAY_DOUBT * law.gain * terms[:, DECAY], LENGTH_DOUBT * law.scale * beyond]
        rows += [(history.loss(other) - loss) / VARIANT_DISTANCE for other in self.variants]
        reach = np.log(np.maximum(history.steps / self.longest, 1))
        reached = law.floor + law.scale * self.progress**-law.alpha
        growth = growth_of(self.scatter, reached, self.longest)
        return Uncertainty(np.array(rows), self.scatter, growth, reach)

    def _has_own_peak(self, rates: Floats) -> bool:
        return bool(1 / SAME_PEAK <= rates.max() / self.peak <= SAME_PEAK)

    def _other_peak_note(self, rates: Floats) -> str:
        return (
            f"The peak is {rates.max():.3g}, but the fitted runs' is {self.peak:.3g}, and a "
            f"forecast cannot compare peaks. {advice_on_peaks()}"
        )
