"""The faults as hypotheses about a log.

A fault is one function under `@fault`, in `levels.py`, `clocks.py` or `resumes.py`. It yields the
curves that it would have left in the log, each with the `Finding` to report if that curve fits.
"""
