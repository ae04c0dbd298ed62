"""The learning-rate range test (Smith 2015, arXiv:1506.01186)."""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.optim.lr_scheduler import LRScheduler

from lrkit.errors import ScheduleError, shown, warn
from lrkit.schedule import units
from lrkit.schedule.primitives import ramp
from lrkit.schedule.timeline import Timeline
from lrkit.stored.state import History
from lrkit.training.arguments import first_spec
from lrkit.training.hooks import hooks_of
from lrkit.training.snapshot import restoring
from lrkit.training.values import scheduled
from lrkit.training.wrappers import members
from lrkit.training.writers import SweepWriter

if TYPE_CHECKING:
    from lrkit.plot import Picture

Floats = NDArray[np.float64]

FEWEST_STEPS = 20
FALL = 0.8  # the share of its fall that the loss has made at the suggested rate

# The first losses, at rates too low to change anything, give the usual loss: so many of them, or
# this share of all if that is more.
_FIRST_LOSSES, _FIRST_SHARE = 10, 0.2
# One bad batch proves nothing. The loss has diverged if so many of the last few are far too high.
_BAD_LOSSES, _RECENT_LOSSES = 3, 5
_FAR_ABOVE_NOISE = 8  # times the noise; a loss that is this high, and twice the usual, is too high
_CLEAR_FALL = 1.5  # times the noise; a smaller fall of the smoothed loss may be chance
_ROUNDING = 1e-6  # of a float32 loss, as a share of it
_SMOOTHING = 1 / 40  # the width of the Gaussian average, as a share of the updates
_SMOOTHING_REACH = 3  # in such widths


@dataclass(frozen=True, eq=False)
class RangeTest:
    """What `range_test` found.

    Attributes:
        suggestion: A rate to use as the peak, or None if the loss did not fall.
        diverged: Whether the test stopped early because the loss diverged.
        rates: The rate of each update, in the largest group.
        losses: The loss of each update.
    """

    suggestion: float | None
    diverged: bool
    rates: Floats = field(repr=False)
    losses: Floats = field(repr=False)

    def picture(self) -> "Picture":
        """Loss against rate. `save` it, print it with Rich, or end a notebook's cell with it."""
        from lrkit.plot import Line, Panel, Picture

        sound = _before_divergence(self.losses, self.diverged)
        rates = self.rates[: len(sound)]
        lines = [Line(rates, sound, "loss", "dots"), Line(rates, _smoothed(sound), "smoothed")]
        if self.suggestion is not None:
            label = f"suggested peak {self.suggestion:g}"
            lines.append(Line([self.suggestion] * 2, [min(sound), max(sound)], label, "dashed"))
        return Picture([Panel(lines, "loss")], xlabel="learning rate", log_x=True)


def range_test(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    train_step: Callable[[Any], Any],
    batches: Iterable[Any],
    *,
    start: float = 1e-7,
    end: float = 10.0,
    steps: int = 100,
    restore: Sequence[object] = (),
    progress: bool = True,
) -> RangeTest:
    """Train while the rate rises from `start` to `end`, suggest a peak, and undo the training.

    The test stops once the loss diverges. The model, the optimizer, its `lrkit.Scheduler` and the
    global random generators are left as they were, also after an exception.

    Args:
        model: The model that `train_step` trains.
        optimizer: Its optimizer. The groups keep their ratios.
        train_step: Makes one update on a batch, from `zero_grad()` to `optimizer.step()`, and
            returns the loss.
        batches: A loader or a list. It starts over if it runs out.
        start: The first rate.
        end: The last rate.
        steps: How many updates to make, if the loss does not diverge.
        restore: Anything else that `train_step` changes: one of torch's schedulers, a
            `GradScaler`, a second model.
        progress: Whether to show a progress bar in a terminal or a notebook.
    """
    steps = units.whole("steps", steps, least=FEWEST_STEPS)
    low, high = float(units.number("start", start)), float(units.number("end", end))
    if not 0 < low < high:
        raise ScheduleError(f"start={low:g} and end={high:g} are no range. Keep 0 < start < end.")
    if not getattr(optimizer, "param_groups", None) or not callable(train_step):
        raise ScheduleError("Pass a model, its optimizer, a function of a batch, and the batches.")
    sweep = ramp(steps - 1, start=low, end=high, shape="exponential")
    others = [*restore] if isinstance(restore, list | tuple) else [restore]
    shufflers = batches, getattr(batches, "sampler", None)
    generators = [getattr(each, "generator", None) for each in shufflers]
    losses: list[float] = []
    with ExitStack() as stack:
        _reshard(model, *others)
        hooks = hooks_of(optimizer)
        stack.enter_context(hooks.paused())
        others.append(hooks.scheduler())
        stack.enter_context(
            restoring([model, optimizer, *members(optimizer), *others, *generators])
        )
        stack.callback(_reshard, model, *others)  # before the restoring, after an exception too
        for scheduler in others:
            if isinstance(scheduler, LRScheduler):
                vars(scheduler)["step"] = lambda *_, **__: None  # until it is restored
        writer = SweepWriter(optimizer)
        swept = scheduled(first_spec(writer, sweep, {}), Timeline.of(steps=steps), History())
        show = _progress_bar(stack, steps, progress)
        for position, batch in enumerate(islice(_endless(batches), steps)):
            writer.write(swept, position)
            losses.append(_as_loss(train_step(batch)))
            show(f"rate {swept.curve(position):.1e}, loss {losses[-1]:.4g}")
            if _diverged(losses):
                break
    rates, values = swept.curve.values()[: len(losses)], np.array(losses)
    diverged = _diverged(losses)
    return RangeTest(_suggest(rates, _before_divergence(values, diverged)), diverged, rates, values)


def _reshard(*models: object) -> None:
    """FSDP2 leaves gathered weights in a model after a forward pass, and frees them later."""
    for model in models:
        for module in model.modules() if isinstance(model, torch.nn.Module) else ():
            if any(each.__name__ == "FSDPModule" for each in type(module).__mro__):
                module.reshard()  # type: ignore[operator]


def _progress_bar(stack: ExitStack, steps: int, visible: bool) -> Callable[[str], None]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    visible = visible and (console.is_terminal or console.is_jupyter)
    bar = Progress(console=console, transient=True, redirect_stdout=False, disable=not visible)
    if visible:
        stack.enter_context(bar)
    task = bar.add_task("range test", total=steps)
    return lambda text: bar.update(task, advance=1, description=text)


def _endless(batches: Iterable[Any]) -> Iterator[Any]:
    count, before = 0, -1
    while count > before:
        before = count
        for batch in batches:
            count += 1
            yield batch
    raise ScheduleError(
        f"batches ran out after {count} and cannot start over. Pass a list or a DataLoader, "
        "or fewer steps."
    )


def _as_loss(value: Any) -> float:
    try:
        return float(value.detach() if isinstance(value, torch.Tensor) else value)
    except (TypeError, ValueError, RuntimeError):
        raise ScheduleError(
            f"train_step returned {shown(value)}. It must return the loss, as one number."
        ) from None


def _diverged(losses: list[float]) -> bool:
    """Whether most of the last few losses are not finite, or far above the first ones."""
    recent = [loss if math.isfinite(loss) else math.inf for loss in losses[-_RECENT_LOSSES:]]
    if recent.count(math.inf) >= _BAD_LOSSES:
        return True
    if len(losses) < _FIRST_LOSSES:
        return False
    first = [loss for loss in losses[:_FIRST_LOSSES] if math.isfinite(loss)]
    usual = statistics.median(first)
    noise = statistics.median(abs(loss - usual) for loss in first)
    return statistics.median(recent) > _too_high(usual, noise)


def _too_high(usual: float, noise: float) -> float:
    return usual + max(abs(usual), _FAR_ABOVE_NOISE * noise)


def _before_divergence(losses: Floats, diverged: bool) -> Floats:
    """The losses without those that proved a divergence. NaNs are filled in, spikes capped."""
    if diverged:
        losses = losses[:-_BAD_LOSSES]
    finite = np.flatnonzero(np.isfinite(losses))
    if not finite.size:
        return losses[:0]
    losses = np.interp(np.arange(len(losses)), finite, losses[finite])
    usual = float(np.median(losses[:_FIRST_LOSSES]))
    return np.asarray(np.minimum(losses, _too_high(usual, _noise(losses))))


def _noise(losses: Floats) -> float:
    """About one standard deviation of a batch's loss, at rates too low to change it."""
    if len(losses) <= 1:
        return 0.0
    return float(np.median(np.abs(np.diff(losses[:FEWEST_STEPS]))))


def _smoothed(losses: Floats) -> Floats:
    """A centred average, which does not lag as a running one would."""
    if not len(losses):
        return losses
    width = max(len(losses) * _SMOOTHING, 1)
    reach = math.ceil(_SMOOTHING_REACH * width)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    return np.convolve(np.pad(losses, reach, "symmetric"), weights / weights.sum(), "valid")


def _suggest(rates: Floats, losses: Floats) -> float | None:
    if len(losses) < _FIRST_LOSSES:
        warn(f"The loss diverged at once, by a rate of {rates[-1]:.2g}. Try a lower start=.")
        return None
    smooth = _smoothed(losses)
    lowest = int(smooth.argmin())
    first = float(np.median(losses[: max(_FIRST_LOSSES, int(len(losses) * _FIRST_SHARE))]))
    fall = first - smooth[lowest]
    if fall <= _CLEAR_FALL * _noise(losses) + _ROUNDING * abs(first):
        warn(
            f"The loss did not fall beyond its noise at rates from {rates[0]:.2g} to "
            f"{rates[-1]:.2g}, so there is no suggestion. Check that train_step calls backward() "
            "and optimizer.step(). Then try more steps=, larger batches or a wider range."
        )
        return None
    if lowest == len(rates) - 1:
        warn(f"The loss was still falling at end={rates[-1]:.2g}. Try a higher end=.")
    above = np.flatnonzero(smooth[:lowest] > first - FALL * fall)
    reached = above[-1] + 1 if above.size else 0
    return float(f"{rates[reached]:.2g}")
