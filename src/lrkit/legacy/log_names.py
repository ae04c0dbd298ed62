"""Where the names in old pickles of logs, reports and identified schedules lead now."""

MOVED: dict[str, dict[str, str]] = {
    "lrkit.logs.reading.log": {"Log": "lrkit.logs.log:Log"},
    "lrkit.logs.log": {"Habits": "lrkit.logs.log:Conventions", "Pause": "lrkit.logs.log:TextGap"},
    "lrkit.logs.checking.check": {"Report": "lrkit.logs.check:Report"},
    "lrkit.logs.checking.findings": {"Finding": "lrkit.logs.findings:Finding"},
    "lrkit.logs.identifying.identify": {"Identified": "lrkit.logs.identify:Identified"},
}
