"""Every way to turn a log's rows into updates. A reader reports only what its file states.

`search.align` gives the `Alignment` that the rows follow, or else the likeliest. It tries, by
what the log's positions count:

- Steps are updates, unless they count batches (`batches`).
- Whole epochs stand for updates, unless the size of an epoch is given or stated (`epochs`), or a
  tool's curve depends on it (`by_epoch`).
- Fractions of an epoch become updates through the size of an epoch (`fractions`).

Where nothing states a size that the schedule needs, `assumed` aligns the rows that do not depend
on it, or takes the run as finished.
"""
