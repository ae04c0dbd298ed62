"""The recipes' formulas, worked out apart from lrkit: the rate after `n` calls from a base `b`."""

from fractions import Fraction
from math import cos, pi


def _progress(x, warmup, total):
    return (x - warmup) / (total - warmup) if total > warmup else 0


def _wave(x, warmup, total, cycles):
    return (1 + cos(2 * pi * cycles * _progress(x, warmup, total))) / 2


def _noam(i, size, warmup):
    return size**-0.5 * (min(i**-0.5, i * warmup**-1.5) if warmup else i**-0.5)


def _decimal(x):
    """So that a boundary such as 1.3 + 2.7 lies at 4, as on paper."""
    return Fraction(str(x))


def soundstorm(n, b, init_lr, peak_lr, end_lr, warmup_steps, total_steps, current_step=0):
    x = current_step + max(n - 1, 0)
    if x < warmup_steps:
        return init_lr + (peak_lr - init_lr) * x / warmup_steps
    if x > total_steps:
        return end_lr
    return end_lr + (peak_lr - end_lr) * _wave(x, warmup_steps, total_steps, 0.5)


def exponential(n, b, total_iters, final_lrs, warmup_iters):
    i = min(n + 1, total_iters)
    if i <= warmup_iters:
        return b * i / warmup_iters
    return b * (final_lrs / b) ** _progress(i, warmup_iters, total_iters)


def captioning_noam(n, b, model_size, factor, warmup_iters):
    return factor * _noam(n + 1, model_size, warmup_iters)


def captioning_cosine(n, b, total_iters, warmup_iters, num_cycles=0.5):
    i = min(n + 1, total_iters)
    if i < warmup_iters:
        return b * i / warmup_iters
    return b * _wave(i, warmup_iters, total_iters, num_cycles)


def warm_up(n, b, iter_per_epoch, warmup_epoch):
    total = iter_per_epoch * warmup_epoch
    return b * n / total if n < total else b


def _family(n, main, warmup_iter, warmup_ratio=5e-4, warmup="exp"):
    if n >= warmup_iter:
        return main(_decimal(n) - _decimal(warmup_iter))
    a = n / warmup_iter
    return warmup_ratio ** (1 - a) if warmup == "exp" else warmup_ratio + (1 - warmup_ratio) * a


def poly(n, b, power, max_iter, **rise):
    n = min(n, max_iter)
    factor = max(1 - _progress(n, rise["warmup_iter"], max_iter), 0) ** power
    return b * _family(n, lambda m: factor, **rise)


def stairs(n, b, gamma, interval, **rise):
    return b * _family(n, lambda m: gamma ** (m // _decimal(interval)), **rise)


def encodec_cosine(n, b, max_iter, eta_ratio=0, legacy_phase=False, **rise):
    n, warmup = min(n, max_iter), rise["warmup_iter"]
    c = _wave(n + warmup if legacy_phase else n, warmup, max_iter, 0.5)
    return b * _family(n, lambda m: eta_ratio + (1 - eta_ratio) * c, **rise)


def drops(n, b, milestones, gamma, **rise):
    return b * _family(n, lambda m: gamma ** sum(_decimal(x) <= m for x in milestones), **rise)


def titok(n, b, num_warmup_steps, num_training_steps, num_cycles=0.5, base_lr=1e-4, end_lr=0):
    n = min(n, num_training_steps)
    if n < num_warmup_steps:
        return b * n / num_warmup_steps
    c = _wave(n, num_warmup_steps, num_training_steps, num_cycles)
    return b * (end_lr + (base_lr - end_lr) * c) / base_lr


def constant(n, b, num_warmup_steps):
    return b * n / num_warmup_steps if n < num_warmup_steps else b


def muse_cosine(n, b, num_warmup_steps, num_training_steps, num_cycles=0.5, minimum_rate=0):
    return titok(n, b, num_warmup_steps, num_training_steps, num_cycles, 1, minimum_rate)


def muse_restarts(n, b, num_warmup_steps, num_training_steps, num_cycles):
    if n < num_warmup_steps:
        return b * n / num_warmup_steps
    warmup = _decimal(num_warmup_steps)
    progress = (n - warmup) / max(_decimal(num_training_steps) - warmup, 1)
    return b * (1 + cos(pi * (_decimal(num_cycles) * progress % 1))) / 2 if progress < 1 else 0


def muse_polynomial(n, b, num_warmup_steps, num_training_steps, lr_end=0, power=1):
    """For an optimizer whose default rate is 1."""
    if n < num_warmup_steps:
        return b * n / num_warmup_steps
    if n > num_training_steps or num_warmup_steps == num_training_steps:
        return b * lr_end
    left = 1 - _progress(n, num_warmup_steps, num_training_steps)
    return b * (lr_end + (1 - lr_end) * left**power)


def asteroid_noam(n, b, d_model, warmup_steps, scale=1):
    return scale * _noam(max(n, 1), d_model, warmup_steps)


def dptnet(n, b, steps_per_epoch, d_model, warmup_steps, noam_scale=1, exp_max=4e-4, exp_base=0.98):
    i = max(n, 1)
    if i <= warmup_steps:
        return noam_scale * _noam(i, d_model, warmup_steps)
    return exp_max * exp_base ** ((i // _decimal(steps_per_epoch) - 1) // 2)
