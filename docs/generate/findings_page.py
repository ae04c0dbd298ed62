"""The page of findings, from the rules' docstrings."""

from lrkit.logs.rules import all_rules

HEAD = """\
# Findings

A finding is a fault that `check`, `run`, `vet` or `watch` has found. `lrkit explain CODE` prints
its section of this page.
"""


def page():
    rules = all_rules().values()
    contents = " · ".join(f"[{rule.code}](#{rule.code})" for rule in rules)
    sections = [f"## {rule.code}\n\n{rule.page.strip()}\n" for rule in rules]
    return "\n".join([HEAD, contents + "\n", *sections])
