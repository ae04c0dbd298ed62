"""The named schedules.

`lrkit list` and the manual show a preset's docstring. It has four paragraphs: what the preset is,
with its source in closing brackets; its formula; `Args:` for the arguments that are its own; and
an example.
"""
