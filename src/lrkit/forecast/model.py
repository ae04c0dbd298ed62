"""A fitted law: its forecasts, their errors, its limits and its file."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lrkit.errors import ScheduleError, warn
from lrkit.forecast.law import Course, Floats, Law, warmup_of
from lrkit.forecast.runs import as_rates, as_steps

FORMAT = 1
MOST_BYTES = 1_000_000
SAME_PEAK = 1.05  # peaks within this ratio count as one
NINETY_PERCENT = 1.645  # standard deviations

# What no fit can show of itself: the law's own error, as a share of the forecast effect of the
# decay and of the training beyond the longest run. They were set on small models' runs.
DECAY_DOUBT = 0.03
LENGTH_DOUBT = 0.1


@dataclass(frozen=True)
class Model:
    """The loss law of one model, data set and peak rate. `fit` makes it."""

    law: Law
    peak: float
    warmup: int  # the fitted runs' typical warmup
    first_step: int  # earlier losses were left out of the fit
    longest: int  # the last step that the fit saw
    progress: float  # the most progress that the fit saw
    scatter: float  # how far a stretch of a run lies from the law, as a standard deviation
    variants: tuple[Law, ...] = ()  # a tenth of a standard deviation away, along each axis
    notes: tuple[str, ...] = ()  # reasons to doubt the fit

    def predict(self, rates_or_curve: Any, steps: Any = None) -> Floats:
        """The loss at `steps`, by default at every step, of a run with these rates.

        Step `s` follows the rates `[0..s]`. Another peak than the fitted one gives a warning.
        """
        rates = as_rates(rates_or_curve, "rates_or_curve")
        if note := self._other_peak(rates):
            warn(note)
        course, shape = self._course(rates, steps)
        return course.loss(self.law).reshape(shape)

    def error(self, rates_or_curve: Any, steps: Any = None) -> Floats:
        """Half the width of an interval around `predict` that is meant to hold 90% of outcomes.

        It is infinite where the law says nothing: at another peak, in the warmup and first steps.
        """
        rates = as_rates(rates_or_curve, "rates_or_curve")
        course, shape = self._course(rates, steps)
        return self._errors(rates, course, self._deviations(course)).reshape(shape)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as about 2 kB of JSON."""
        fields = {"format": FORMAT, **asdict(self), "law": self.law._asdict()}
        Path(path).write_text(json.dumps(fields) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Model":
        """Read what `save` wrote."""
        try:
            with Path(path).open("rb") as file:
                return cls._from(json.loads(file.read(MOST_BYTES)))
        except OSError as error:
            raise ScheduleError(f"Cannot read {path}: {error.strerror}.") from None
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ScheduleError(
                f"{path} is no forecast model that this lrkit reads: {cause}. Fit it again."
            ) from None

    @classmethod
    def _from(cls, fields: Any) -> "Model":
        if fields["format"] != FORMAT:
            raise ValueError(f"its format is {fields['format']!r}, not {FORMAT}")
        laws = np.array([Law(**fields["law"]), *fields["variants"]], dtype=float)
        peak, progress, scatter = (float(fields[key]) for key in ("peak", "progress", "scatter"))
        positive = np.append(laws[:, :4], [peak, progress, scatter])
        if not (np.isfinite(np.append(laws, positive)).all() and (positive > 0).all()):
            raise ValueError("a parameter is out of range")
        law, *variants = (Law(*row) for row in laws.tolist())
        warmup, first, longest = (int(fields[key]) for key in ("warmup", "first_step", "longest"))
        notes = tuple(map(str, fields["notes"]))
        return cls(law, peak, warmup, first, longest, progress, scatter, tuple(variants), notes)

    def _course(self, rates: Floats, steps: Any) -> tuple[Course, tuple[int, ...]]:
        at = np.arange(len(rates)) if steps is None else as_steps(steps, len(rates))
        return Course(rates / self.peak, at.ravel()), at.shape

    def _errors(self, rates: Floats, course: Course, deviations: Floats) -> Floats:
        variance = (deviations**2).sum(axis=0) + self.scatter**2
        early = course.steps < max(warmup_of(rates), self.first_step)
        unknown = early | bool(self._other_peak(rates))
        return np.where(unknown, np.inf, NINETY_PERCENT * np.sqrt(variance))

    def _deviations(self, course: Course) -> Floats:
        """A row for each independent source of error: its standard deviation, with a sign."""
        law = self.law
        terms, loss = course.terms(law), course.loss(law)
        beyond = np.maximum(self.progress**-law.alpha - terms[:, 1], 0)
        rows = [DECAY_DOUBT * law.gain * terms[:, 2], LENGTH_DOUBT * law.scale * beyond]
        return np.array(rows + [10 * (course.loss(other) - loss) for other in self.variants])

    def _other_peak(self, rates: Floats) -> str:
        if 1 / SAME_PEAK <= rates.max() / self.peak <= SAME_PEAK:
            return ""
        return (
            f"The peak is {rates.max():.3g}, but the law was fitted at {self.peak:.3g} and cannot "
            "compare peaks. Fit it on runs at this peak; to choose one, use lrkit.range_test."
        )
