"""The time of `as_optax` beside optax's own schedule for the same curve, on the CPU."""

import math
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
from rich.console import Console
from rich.table import Table

import lrkit
from lrkit.integrations.optax import as_optax

PEAK, WARMUP, STEPS, ROUNDS = 3e-4, 2000, 100_000, 30
RISE = optax.linear_schedule(0, PEAK, WARMUP)
CYCLE = {"init_value": PEAK, "peak_value": PEAK, "warmup_steps": 0}
PAIRS = {
    "cosine": (lrkit.cosine(), optax.cosine_decay_schedule(PEAK, STEPS)),
    "linear": (lrkit.linear(), optax.linear_schedule(PEAK, 0, STEPS)),
    "warmup and cosine": (
        lrkit.cosine(warmup=WARMUP),
        optax.warmup_cosine_decay_schedule(0, PEAK, WARMUP, STEPS),
    ),
    "wsd": (
        lrkit.wsd(warmup=WARMUP, decay=20_000, decay_shape="linear"),
        optax.join_schedules(
            [RISE, optax.constant_schedule(PEAK), optax.linear_schedule(PEAK, 0, 20_000)],
            [WARMUP, STEPS - 20_000],
        ),
    ),
    "multistep": (
        lrkit.multistep(milestones=[30_000, 60_000, 90_000]),
        optax.piecewise_constant_schedule(PEAK, {30_000: 0.1, 60_000: 0.1, 90_000: 0.1}),
    ),
    "staircase": (
        lrkit.staircase(every=10_000, factor=0.5),
        optax.exponential_decay(PEAK, 10_000, 0.5, staircase=True),
    ),
    "restarts": (
        lrkit.cosine_restarts(cycle=25_000),
        optax.sgdr_schedule([CYCLE | {"decay_steps": 25_000}] * 4),
    ),
    "growing restarts": (
        lrkit.cosine_restarts(cycle=7000, stretch=2),
        optax.sgdr_schedule([CYCLE | {"decay_steps": 7000 * 2**k} for k in range(4)]),
    ),
}


def single_calls(schedule):
    compiled, count = jax.jit(schedule), jnp.int32(STEPS // 3)
    return lambda: [compiled(count).block_until_ready() for _ in range(200)]


def without_jit(schedule):
    count = jnp.int32(STEPS // 3)
    return lambda: [schedule(count).block_until_ready() for _ in range(20)]


def in_a_loop(schedule):
    """As in a compiled training loop: one count at a time."""
    compiled = jax.jit(lambda counts: jax.lax.map(schedule, counts))
    counts = jnp.arange(STEPS)
    return lambda: compiled(counts).block_until_ready()


def all_at_once(schedule):
    compiled, counts = jax.jit(jax.vmap(schedule)), jnp.arange(STEPS)
    return lambda: [compiled(counts).block_until_ready() for _ in range(10)]


USES = {"jit": single_calls, "scan": in_a_loop, "vmap": all_at_once, "no jit": without_jit}


def least_times(jobs):
    """Each job's least CPU time. They take turns, so that a busy spell hits all alike."""
    best = [math.inf] * len(jobs)
    for _ in range(ROUNDS):  # the first round compiles
        for index, job in enumerate(jobs):
            start = time.process_time()
            job()
            best[index] = min(best[index], time.process_time() - start)
    return best


def main():
    table = Table("Curve", *USES, title="lrkit's time, as a share of optax's")
    for name, (schedule, theirs) in PAIRS.items():
        ours = as_optax(schedule.over(STEPS, peak=PEAK))
        counts = jnp.arange(1, STEPS, 7)
        np.testing.assert_allclose(ours(counts), theirs(counts), atol=PEAK * 1e-5)
        times = [least_times([use(ours), use(theirs)]) for use in USES.values()]
        table.add_row(name, *(f"{mine / peer:.2f}" for mine, peer in times))
    Console().print(table)


if __name__ == "__main__":
    main()
