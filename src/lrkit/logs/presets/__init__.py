"""The presets as hypotheses about a log. A new smooth preset goes in `families.py`."""
