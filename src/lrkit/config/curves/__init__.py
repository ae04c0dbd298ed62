"""Curves that several tools share, written with lrkit's primitives."""
