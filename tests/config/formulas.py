"""The rate of update `t` in tools that the tests do not install, worked out from their sources."""

from math import cos, floor, log, pi, sqrt

LEFT = {
    "linear": lambda p: 1 - p,
    "cosine": lambda p: cos(pi * p / 2) ** 2,
    "sqrt": lambda p: 1 - sqrt(p),
    "1-sqrt": lambda p: 1 - sqrt(p),
}


def between(low, high, share):
    return low + (high - low) * share


def deepspeed(t, kind, lr, p):
    if kind == "LRRangeTest":
        x = t / p.get("lr_range_test_step_size", 2000)
        x = floor(x) if p.get("lr_range_test_staircase") else x
        return p.get("lr_range_test_min_lr", 1e-3) * (1 + x * p.get("lr_range_test_step_rate", 1))
    if kind == "OneCycle":
        return _deepspeed_cycle(t, p)
    i, warmup = max(t - 1, 0), max(p.get("warmup_num_steps", 1000), 2)
    share = i / warmup if p.get("warmup_type") == "linear" else log(i + 1, warmup)
    low, total = p.get("warmup_min_lr", 0), p.get("total_num_steps")
    if kind == "WarmupLR":
        return between(low, p.get("warmup_max_lr", lr), min(share, 1))
    if kind == "WarmupDecayLR":
        share = share if i < warmup else max(total - i, 0) / max(total - warmup, 1)
        return between(low, p.get("warmup_max_lr", 1e-3), share)
    if i < warmup:
        return lr * between(p.get("warmup_min_ratio", 0), 1, share) if t else 0
    progress = min((t - warmup) / max(total - warmup, 1), 1)
    return lr * between(p.get("cos_min_ratio", 1e-4), 1, LEFT["cosine"](progress))


def _deepspeed_cycle(t, p):
    up, stairs = p["cycle_first_step_size"], p.get("cycle_first_stair_count", 0)
    down, low = p.get("cycle_second_step_size", up), p["cycle_min_lr"]
    if t >= up + down:
        size = p.get("decay_step_size")
        return low / (1 + p.get("decay_lr_rate", 0) * (t - up - down) / size) if size else low
    height, length = t, up
    if t > up:
        height, length, stairs = up + down - t, down, p.get("cycle_second_stair_count", stairs)
    share = height * stairs // length / stairs if stairs else height / length
    return between(low, p["cycle_max_lr"], share)


def torchtitan(t, steps, lr, p):
    total = p.get("total_steps", steps)
    warmup = min(p.get("warmup_steps", 200), total)
    decay = min(round(total * p.get("decay_ratio", 1)), total - warmup)
    if t < warmup:
        return lr * (t + 1) / warmup
    left = (
        LEFT[p.get("decay_type", "linear")]((t - total + decay) / decay) if t > total - decay else 1
    )
    return lr * between(p.get("min_lr_factor", 0), 1, left)


def nanotron(t, steps, p):
    lr, warmup, begin = p["learning_rate"], p["lr_warmup_steps"], p["lr_decay_starting_step"]
    decay = p.get("lr_decay_steps", steps - warmup - (begin or 0))
    begin = warmup if begin is None else begin
    if t <= warmup:
        return lr * t / max(warmup, 1) if p["lr_warmup_style"] == "linear" else lr
    if t < begin:
        return lr
    left = LEFT[p["lr_decay_style"]]((t - begin) / decay) if t < begin + decay else 0
    return between(p.get("min_decay_lr", lr), lr, left)


def megatron(samples, p):
    """The rate after `samples`. The lengths in `p` are in samples."""
    peak, low, warmup, end = p["lr"], p.get("min_lr", 0), p["warmup"], p["decay_end"]
    style = p.get("lr_decay_style", "linear")
    if warmup and samples <= warmup:
        return between(p.get("lr_warmup_init", 0), peak, samples / warmup)
    if style == "constant":
        return peak
    if samples > end:
        return low
    if style == "inverse-square-root":
        return max(low, peak * sqrt(max(warmup, 1) / max(samples, 1)))
    if style != "WSD":
        return between(low, peak, LEFT[style]((samples - warmup) / (end - warmup)))
    shapes = LEFT | {"exponential": lambda x: 2 ** (1 - x) - 1, "minus_sqrt": LEFT["sqrt"]}
    progress = max(1 - (end - samples) / p["wsd"], 0)
    return between(low, peak, shapes[p.get("lr_wsd_decay_style", "exponential")](progress))


def detectron2(t, p):
    total, kind = p["MAX_ITER"], p.get("LR_SCHEDULER_NAME", "WarmupMultiStepLR")
    warmup, start = p["WARMUP_ITERS"], p.get("WARMUP_FACTOR", 0.001)
    rises = p.get("WARMUP_METHOD", "linear") == "linear"

    def decay(x):
        if kind == "WarmupCosineLR":
            return between(p.get("BASE_LR_END", 0) / p["BASE_LR"], 1, LEFT["cosine"](x))
        if kind == "WarmupPolyLR":
            return (1 - x) ** 0.9
        if kind == "WarmupStepWithFixedGammaLR":
            return 0.1 ** floor(4 * x + 1e-9)
        return 0.1 ** sum(step <= x * total + 1e-9 for step in p["STEPS"])

    rise = t / warmup if t < warmup and rises else 0
    if kind == "WarmupPolyLR":
        return p["BASE_LR"] * decay(t / total) * (between(start, 1, rise) if t < warmup else 1)
    begin = warmup if p.get("RESCALE_INTERVAL") else 0
    if t < warmup:
        return p["BASE_LR"] * between(start, decay((warmup - begin) / total), rise)
    return p["BASE_LR"] * decay((t - begin) / (total - begin))


def yolo(t, batches, epochs, p, warmup, lags):
    """`batches` is the length of an epoch, and `warmup` the last batch that it sets."""
    epoch = t // batches
    if lags and epoch * batches > warmup:
        epoch = max(epoch - 1, 0)
    rate = p["lr0"] * between(
        p["lrf"], 1, LEFT["cosine" if p["cos_lr"] else "linear"](epoch / epochs)
    )
    return rate * t / warmup if t < warmup else rate


def mmcv(t, batches, epochs, p):
    now, end = (t // batches, epochs) if p.get("by_epoch", True) else (t, epochs * batches)
    low = p.get("min_lr", 0) + p.get("min_lr_ratio", 0)  # the base rate is 1
    rate = {
        "fixed": lambda: 1,
        "step": lambda: max(0.1 ** sum(step <= now for step in p["step"]), low),
        "exp": lambda: p["gamma"] ** now,
        "inv": lambda: 1 / (1 + p["gamma"] * now),
        "poly": lambda: between(low, 1, (1 - now / end) ** p["power"]),
        "CosineAnnealing": lambda: between(low, 1, LEFT["cosine"](now / end)),
        "LinearAnnealing": lambda: between(low, 1, 1 - now / end),
    }[p["policy"]]()
    warmup = p["warmup_iters"] * (batches if p.get("warmup_by_epoch") else 1)
    if "warmup" not in p or t >= warmup:
        return rate
    first = p.get("warmup_ratio", 0.1)
    factors = {"constant": first, "linear": between(first, 1, t / warmup)}
    return rate * factors.get(p["warmup"], first ** (1 - t / warmup))


def mmengine(entries, batches, epochs):
    """The rates of a whole run from a base rate of 1. Each entry moves the rate as it finds it."""

    def moved(rate, entry, tick, scale):
        begin, end = entry.get("begin", 0) * scale, entry.get("end", epochs) * scale
        if not begin <= tick < end:
            return rate
        step, span = tick - begin, end - begin
        share = {
            "LinearLR": lambda k: between(entry.get("start_factor", 1 / 3), 1, k / (span - 1)),
            "ConstantLR": lambda k: entry["factor"] if k < span - 1 else 1,
            "MultiStepLR": lambda k: 0.1 ** sum(at * scale <= k for at in entry["milestones"]),
            "StepLR": lambda k: 0.1 ** (k // (entry["step_size"] * scale)),
            "ExponentialLR": lambda k: entry["gamma"] ** k,
            "CosineAnnealingLR": lambda k: LEFT["cosine"](k / span),
            "PolyLR": lambda k: (1 - k / (span - 1)) ** entry["power"],
        }[entry["type"]]
        low = entry.get("eta_min", 0)
        return low + (rate - low) * share(step) / (share(step - 1) if step else 1)

    def counts_epochs(entry):
        return entry.get("by_epoch", True) and not entry.get("convert_to_iter_based")

    rate, rates = 1, []
    for t in range(batches * epochs):
        for entry in sorted(entries, key=counts_epochs):
            if not counts_epochs(entry):
                rate = moved(rate, entry, t, batches if entry.get("by_epoch", True) else 1)
            elif t % batches == 0:
                rate = moved(rate, entry, t // batches, 1)
        rates.append(rate)
    return rates
