"""Where the names in old pickles of logs, reports and identified schedules lead now."""

MOVED: dict[str, dict[str, str]] = {
    "lrkit.logs.reading.log": {"Log": "lrkit.logs.log:Log"},
}
