"""Asteroid's default curve for SinkPIT's beta, apart from the callback, which needs Lightning."""

_GROWTH, _CAP = 1.02, 10
_CAPPED_EPOCH = 1000  # the cap is reached long before, and a far higher power would overflow


def sinkpit_default_beta_schedule(epoch: int) -> float:
    """`min(1.02^epoch, 10)`

    Args:
        epoch: The number of finished epochs.
    """
    return min(_GROWTH ** min(epoch, _CAPPED_EPOCH), _CAP)


sinkpit_default_beta_schedule.__module__ = "lrkit.compat.asteroid"  # where pickles look for it
