"""Where the names in old pickles of schedulers lead now."""

_FIELDS = "lrkit.legacy.schedulers:Fields"

MOVED: dict[str, dict[str, str]] = {
    "lrkit.training.rates": {"Rates": _FIELDS},
    "lrkit.training.targets": {"Target": _FIELDS, "Slot": _FIELDS},
    "lrkit.training.attribute": {"Attribute": _FIELDS},
    "lrkit.training.plateau": {"History": _FIELDS},
    "lrkit.training.peak": {"RangeTest": "lrkit.training.range_test:RangeTest"},
    "lrkit.training.state": {"State": _FIELDS, "SavedTarget": _FIELDS},
}
