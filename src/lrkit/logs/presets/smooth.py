"""The hypotheses that a log follows one of the smooth families."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice

import numpy as np

from lrkit.logs.fitting import patterns, tuning
from lrkit.logs.fitting.explain import Hypothesis, Proposal
from lrkit.logs.fitting.roundness import digits
from lrkit.logs.fitting.rows import Grade, Rows
from lrkit.logs.fitting.solve import Values
from lrkit.logs.presets import families, snapping
from lrkit.logs.presets.family import POSITIONS, Family, Rise, WarmupJoint
from lrkit.logs.presets.fit import Fit, RunLength, proposed
from lrkit.logs.presets.fitter import Fitter
from lrkit.logs.presets.snapping import Snapped

_CURVED_RISES = (Rise("cosine"), Rise("logarithmic"), Rise("exponential"), Rise("linear", 2))
_ROWS_FOR_A_SHAPE = 4  # fewer rows in a warmup fit any shape
_REFITS = 3  # how often rows that the sample lacks may send the search back
_ADDED_ROWS = 60  # each time
_MOST_EPOCH_JUMPS = 12
_FAINT = 10  # Eden's first drops are this many times smaller than a negligible difference
_WELL_INSIDE = 0.5  # of the tolerance: a linear warmup that fits so well has no rival
_MOST_FAR = 0.1  # the share of rows that a first fit may miss by far, as beside a jump
_FAR_BETTER = 3  # times smaller an error


def hypotheses(
    rows: Rows, length: RunLength, only: Iterable[Family] | None = None
) -> Iterator[Hypothesis[Fit]]:
    """Three for each family: that it fits exactly, with skipped updates, and nearly.

    Args:
        rows: What was logged.
        length: How long the run seems to be.
        only: The families to try, if not all.
    """
    priors = families.known() if only is None else [(family, 0.0) for family in only]
    searches: list[_Search] = []
    for family, prior in _suited(rows, length, priors, with_variants=only is None):
        search = _Search(family, prior, rows, length, searches)
        searches.append(search)
        yield Hypothesis(search.exact, prior, worst_grade=Grade.EXACT)
        if rows.may_lag and not family.step_every and family.joint is WarmupJoint.BEFORE:
            lag_prior = prior if length.is_stated else prior + tuning.LAGGED_PRESET
            yield Hypothesis(search.lagged, lag_prior, Grade.LAGGED, Grade.LAGGED)
        yield Hypothesis(search.near, prior, Grade.NEAR)


def _suited(
    rows: Rows, length: RunLength, priors: Iterable[tuple[Family, float]], with_variants: bool
) -> Iterator[tuple[Family, float]]:
    """The families that the outline of the rows allows, with the shape of their warmup."""
    is_one_hill = patterns.is_one_hill(rows)
    first_hill = rows if is_one_hill else rows[: (patterns.first_valley(rows) or 0) + 1]
    first_top, last_top = first_hill.peak_rows
    rise = _rise(first_hill.sample)
    after_top = rows[first_top:]
    moving = after_top if np.ptp(after_top.rates) else rows
    step_every = patterns.period(moving, patterns.changes(moving), length.epoch)
    warmup_in_stairs = len(patterns.changes(rows[: first_top + 1])) <= 1 + (
        rows.steps[first_top] / (step_every or 1)
    )
    falls = patterns.changes(after_top)
    is_one_stair = len(falls) == 1 and falls[0] < len(after_top) - _ROWS_FOR_A_SHAPE
    for family, prior in priors:
        if family.rises_again == is_one_hill:
            continue
        if family.preset != "constant" and np.ptp(after_top.rates) == 0:
            continue  # nothing has decayed yet
        if family.preset == "constant" and np.ptp(after_top.rates) > 2 * (
            tuning.LOOSE_CURVE * rows.top + rows.slack.max()
        ):
            continue
        if family.preset in ("wsd", "t5") and first_top == last_top:
            continue
        if family.preset == "wsd" and is_one_stair:
            continue  # a decay of any shape fits between two rows, and each is slow to round
        if family.joint is not WarmupJoint.BEFORE and first_top == 0:
            continue  # with no row in the warmup, these are the plain preset
        if family.preset == "one_cycle":
            if rise.shape != "cosine" and not 0 < first_top < _ROWS_FOR_A_SHAPE:
                continue
            if rise.shape != "cosine" or rows.rates[0] < tuning.NEGLIGIBLE * rows.top:
                prior = tuning.UNUSUAL_PRESET  # torch's starts at 4% of its peak
        elif family.joint is not WarmupJoint.FACTOR:
            family = replace(family, rise=rise)
        yield family, prior
        # An exponential decay that is read once an epoch is a staircase.
        if step_every and family.preset != "exponential" and (with_variants or warmup_in_stairs):
            if warmup_in_stairs and family.preset != "one_cycle":
                family = replace(family, rise=_rise(first_hill.sample, step_every))
            in_stairs = replace(family, step_every=step_every, warmup_in_stairs=warmup_in_stairs)
            yield in_stairs, prior + tuning.SURPRISE
    if with_variants and is_one_hill and np.ptp(after_top.rates):
        for family in _edens(rows, length):
            yield family, tuning.UNUSUAL_PRESET


def _rise(rows: Rows, step_every: int | None = None) -> Rise:
    """The shape of the warmup: linear, unless another fits much better."""
    first_top = rows.peak_rows[0]
    rising = rows[:first_top]
    if first_top < _ROWS_FOR_A_SHAPE:
        return Rise()
    if not step_every and np.ptp(rising.rates) == 0:
        return Rise("step") if rising.top > 0 else Rise()

    def error(rise: Rise) -> float:
        family = replace(
            families.CONSTANT, rise=rise, step_every=step_every, warmup_in_stairs=bool(step_every)
        )
        fitter = Fitter.forgiving(family, rising)
        guess = {"peak": rows.top, "warmup": rows.steps[first_top], "start": rising.rates[0]}
        offsets = rows.offsets[: 1 if family.fits_any_offset else None]
        aligned = [replace(fitter, offset=offset) for offset in offsets]
        with np.errstate(all="ignore"):
            return min(each.typical(each.fit(guess, rounds=25)) for each in aligned)

    if (linear_error := error(Rise())) < _WELL_INSIDE:
        return Rise()
    curved_error, curved = min((error(rise), rise) for rise in _CURVED_RISES)
    return curved if tuning.CURVED_WARMUP * curved_error < linear_error else Rise()


def _edens(rows: Rows, length: RunLength) -> Iterator[Family]:
    """Eden needs the length of an epoch: the log's, that between its small drops, or none."""
    if rows.rates[0] + rows.negligible[0] < rows.top / 2 or len(rows) < 2 * _ROWS_FOR_A_SHAPE:
        return  # it starts at half its peak, or above
    falling = rows[rows.peak_rows[0] :]
    drops = np.sort(patterns.jumps(falling, _MOST_EPOCH_JUMPS, least=falling.negligible / _FAINT))
    epoch = patterns.period(falling, drops, length.epoch) or length.epoch
    if epoch and epoch < rows.last:
        yield families.eden(round(epoch), is_first_epoch=False)
    else:
        yield families.eden(round(epoch or length.steps + 1), is_first_epoch=True)


def _aligned_with_stairs(rows: Rows, epoch: int) -> Rows:
    """The rows, with first the offsets that put their steepest drops at the starts of epochs."""
    sample = rows.sample
    drops = -np.diff(sample.rates).clip(max=0) / np.diff(sample.steps)

    def drop_within_epochs(offset: float) -> float:
        return float(drops[np.diff((sample.steps + offset) // epoch) == 0].sum())

    return rows.aligned(*sorted(rows.offsets, key=drop_within_epochs))


def _with_warmup_ahead(rows: Rows) -> Rows:
    """The rows of a loop that counts its warmup from 1, as they would be if it counted from 0."""
    top = rows.peak_rows[0]
    steps = rows.steps.copy()
    steps[:top] += 1
    return replace(rows, steps=steps)[np.arange(len(rows)) != top]


@dataclass
class _Search:
    """Proposes the numbers of one family. Its three hypotheses share one first fit."""

    family: Family
    prior: float
    rows: Rows
    length: RunLength
    all_searches: list[_Search] = field(repr=False)  # those of all families, itself included
    fits_unrounded: bool = False  # whether some numbers fit, though no round ones were found

    def __post_init__(self) -> None:
        if self.family.step_every:
            self.length = replace(self.length, epoch=self.family.step_every)
        if epoch := self.family.step_every or self.family.given.get("epoch"):
            self.rows = _aligned_with_stairs(self.rows, epoch)

    @cached_property
    def _fitter(self) -> Fitter:
        return Fitter.forgiving(self.family, self._away_from_jump(self.rows.sample))

    def _away_from_jump(self, rows: Rows) -> Rows:
        """Least squares cannot move a jump across a row, so the rows beside it are left out."""
        has_jump = self.family.joint is WarmupJoint.OVER or self.family.rise.shape == "step"
        if not has_jump or self.family.step_every or len(rows) < 2 * _ROWS_FOR_A_SHAPE:
            return rows
        top = self.rows.steps[self.rows.peak_rows[0]]
        return rows[(rows.steps < top) | (rows.steps > top + 1)]

    @cached_property
    def _rough(self) -> Values | None:
        """The best numbers, round or not, unless even they are far off."""
        fitter = self._fitter
        values = fitter.first_fit()
        if fitter.typical(values) > tuning.HOPELESS:
            return None
        drift = self.rows.drift + self.rows.most_skips(self.rows.last)
        far = fitter.rows.far(fitter.rate(values), drift)
        return values if far.sum() <= 1 + _MOST_FAR * len(far) else None

    @cached_property
    def _error(self) -> float:
        return np.inf if self._rough is None else self._fitter.typical(self._rough)

    @cached_property
    def _exact(self) -> Snapped | None:
        if self._rough is None:
            return None
        best = None
        for reading in self.rows.readings[:2]:  # as rounded, and as cut off
            snapped = self._exact_in(reading, self._rough)
            if snapped and (best is None or snapped.cost + tuning.SURPRISE < best.cost):
                best = snapped
            if best and best.cost <= 2 * tuning.SURPRISE:
                break
        if best is None and self.rows.peak_rows[0] > 1 and not self.family.step_every:
            return self._exact_in(_with_warmup_ahead(self.rows), self._rough)
        return best and self._counted_from_0(best)

    def _exact_in(self, rows: Rows, rough: Values) -> Snapped | None:
        """Fit a sample of the rows, add those that the result misses, and fit again."""
        sample = self._away_from_jump(rows.sample)
        for _ in range(_REFITS):
            closest = snapping.closest(Fitter.forgiving(self.family, sample), rough)
            if closest is None:
                return None
            strict, values = closest
            snapped = snapping.exact(strict, values, self.length)
            if snapped is None:
                self.fits_unrounded = self.fits_unrounded or snapping.all_but_fits(*closest)
                return None
            misses = rows.misses(partial(self.family.rates, snapped.values), snapped.offset)
            if not misses.any():
                return snapped
            missed = np.flatnonzero(misses)
            missed = missed[:: len(missed) // _ADDED_ROWS + 1]
            sample = rows[np.union1d(rows.steps.searchsorted(sample.steps), missed)]
        self.fits_unrounded = True
        return None

    def _counted_from_0(self, snapped: Snapped) -> Snapped:
        """A warmup of (t + 1) / 101, as in nanoGPT, is one of 100 that starts at 1/101."""
        values, family = snapped.values, self.family
        is_plain = family.rise == Rise() and family.joint is WarmupJoint.BEFORE and family.fall
        is_ahead = self.rows.offsets[0] == 0 and snapped.offset == 1
        if (
            not is_plain
            or not is_ahead
            or family.step_every
            or values["start"]
            or values["warmup"] < 2
        ):
            return snapped
        earlier = snapping.moved(values, -1)
        if digits(earlier["warmup"]) + 1 > digits(values["warmup"]):
            return snapped
        earlier["start"] = float(f"{values['peak'] / values['warmup']:.8g}")
        return Snapped(earlier, snapped.offset - 1, snapped.cost)

    def exact(self) -> Iterator[Proposal[Fit]]:
        if not self._is_needless() and self._exact:
            yield from self._proposed(self._exact)

    def _is_needless(self) -> bool:
        """Whether a likelier family fits, though no round numbers were found for it.

        On coarse rates every wider family then fits too, and each would take as long to fail.
        """
        if self._fitter.warmup_may_be_fractional:
            return False  # the likelier one may have failed for want of just that
        return any(
            other.fits_unrounded and not other._exact and other.prior + tuning.SURPRISE < self.prior
            for other in self.all_searches
        )

    def lagged(self) -> Iterator[Proposal[Fit]]:
        """Skipped updates are claimed only where no numbers do without them.

        The exception is a log that states its length, and would otherwise decay past it.
        """
        if self._is_needless() or self._rough is None or not self._is_among_the_closest():
            return
        if self._exact:
            end = self._exact.values.get("steps", 0)
            if not (self.length.is_stated and end > self.length.steps + 1):
                return
        elif self.fits_unrounded:
            return
        for snapped in snapping.lagged(self._fitter, self._rough, self.length):
            ends_with_run = snapped.values.get("steps") == self.length.steps
            if self._exact and not ends_with_run:
                continue
            # Writing an expression is slow, so the numbers are tried first as they are.
            if self.rows.sample.match(self._fitter.rate(snapped.values), Grade.LAGGED):
                if self.length.is_stated and not ends_with_run:
                    snapped = snapped._replace(cost=snapped.cost + tuning.LAGGED_PRESET)
                if match := self.rows.match(self._fitter.rate(snapped.values), Grade.LAGGED):
                    if match.skipped and not (self.length.is_stated and ends_with_run):
                        snapped = self._without_skips(snapped, len(match.skipped))
                    yield from self._proposed(snapped)
                    return

    def _without_skips(self, snapped: Snapped, skips: int) -> Snapped:
        """Skips where the rate stands still look like later turns. Prefer those, if they fit."""
        for names in (POSITIONS[1:], POSITIONS):
            later = snapping.moved(snapped.values, skips, names)
            if self.rows.match(self._fitter.rate(later), Grade.EXACT):
                return snapped._replace(values=later)
        return snapped

    def near(self) -> Iterator[Proposal[Fit]]:
        if not self._is_needless() and self._rough is not None and self._is_among_the_closest():
            for snapped in islice(snapping.near(self._fitter, self._rough, self.length), 2):
                yield from self._proposed(snapped)

    def _is_among_the_closest(self) -> bool:
        """Rounding is slow. It is worth it unless another family fits far better, or a likelier
        one about as well."""
        tried = [other for other in self.all_searches if "_rough" in vars(other)]
        if any(_FAR_BETTER * other._error + 1 < self._error for other in tried):
            return False
        likelier = [other for other in tried if other.prior + tuning.SURPRISE < self.prior]
        return all(2 * self._error < other._error for other in likelier)

    def _proposed(self, snapped: Snapped) -> Iterator[Proposal[Fit]]:
        family, values = self.family, snapped.values
        decay_end = int(values["steps"]) if family.fall else None
        steps = max(self.length.steps, values["warmup"])
        if decay_end and not family.rises_again:
            steps = decay_end
        yield from proposed(
            family.preset,
            partial(family.written, values),
            steps,
            snapped.cost,
            warmup=values["warmup"],
            decay_end=decay_end,
            rises_again=family.rises_again,
            step_every=family.step_every,
        )
