"""The views of an observation that rules are given, and the tools that several rules share."""
