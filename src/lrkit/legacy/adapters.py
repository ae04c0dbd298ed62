"""What lrkit 0.1 pickled of an adapter's scheduler, beyond what any scheduler holds."""

from typing import Any

_FIELDS = "lrkit.legacy.schedulers:Fields"

MOVED: dict[str, dict[str, str]] = {
    "lrkit.integrations.follower": {"Witness": _FIELDS},
    "lrkit.integrations.accelerate": {
        "_Prepared": "lrkit.integrations.accelerate.scheduler:AccelerateScheduler"
    },
    "lrkit.integrations.lightning": {
        "_Configured": "lrkit.integrations.lightning.scheduler:LightningScheduler"
    },
    "lrkit.integrations.transformers": {
        "_Attached": "lrkit.integrations.transformers.scheduler:TrainerScheduler"
    },
}

_DROPPED = frozenset(
    {
        *("_options", "given", "_axis", "_witness", "_placed", "_torch_steps_per_update"),
        *("progress", "tokens_before", "held"),
    }
)


def converted(pickled: dict[str, Any]) -> dict[str, Any]:
    """The attributes under today's names. Those of a newer pickle are returned as they are."""
    if "_options" not in pickled:
        return pickled
    kept = {name: value for name, value in pickled.items() if name not in _DROPPED}
    return kept | {"_given": dict(pickled["_options"])}
