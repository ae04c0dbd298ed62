"""Where the names in old pickles lead now: `{old module: {old name: "module:name"}}`.

A name leads to the same class in its new home, or to a stand-in in this package that only holds
the old fields. A module that still exists answers with `__getattr__ = legacy.moved_from(__name__)`.
"""

_FIELDS = "lrkit.legacy.schedulers:Fields"
_SCHEDULER = "lrkit.integrations.adapter:TrainerScheduler"

MOVED: dict[str, dict[str, str]] = {
    # Schedules and schedulers
    "lrkit.schedule.frame": {"Run": "lrkit.schedule.timeline:Timeline"},
    "lrkit.training.rates": {"Rates": _FIELDS},
    "lrkit.training.targets": {"Target": _FIELDS, "Slot": _FIELDS},
    "lrkit.training.attribute": {"Attribute": _FIELDS},
    "lrkit.training.plateau": {"History": _FIELDS},
    "lrkit.training.peak": {"RangeTest": "lrkit.training.range_test:RangeTest"},
    "lrkit.training.state": {"State": _FIELDS, "SavedTarget": _FIELDS},
    # Adapters
    "lrkit.integrations.follower": {
        "Witness": _FIELDS,
        "Follower": _SCHEDULER,
    },
    "lrkit.integrations.accelerate": {"_Prepared": _SCHEDULER},
    "lrkit.integrations.accelerate.scheduler": {"AccelerateScheduler": _SCHEDULER},
    "lrkit.integrations.lightning": {"_Configured": _SCHEDULER},
    "lrkit.integrations.lightning.scheduler": {"LightningScheduler": _SCHEDULER},
    "lrkit.integrations.transformers": {"_Attached": _SCHEDULER},
    "lrkit.integrations.transformers.scheduler": {"TrainerScheduler": _SCHEDULER},
    # Drop-in replacements
    "lrkit.compat._writer": {"Writer": "lrkit.legacy.recipe_writer:OldWriter"},
    # Logs, reports and identified schedules
    "lrkit.logs.reading.log": {"Log": "lrkit.logs.log:Log"},
    "lrkit.logs.log": {"Habits": "lrkit.logs.log:Conventions", "Pause": "lrkit.logs.log:TextGap"},
    "lrkit.logs.checking.check": {"Report": "lrkit.logs.check:Report"},
    "lrkit.logs.checking.findings": {"Finding": "lrkit.logs.findings:Finding"},
    "lrkit.logs.identifying.identify": {"Identified": "lrkit.logs.identify:Identified"},
}
