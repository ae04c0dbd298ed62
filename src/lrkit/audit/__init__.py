"""Audit any scheduler, with no change to it: before the run, during it and after it."""

from lrkit.audit.tracing import trace
from lrkit.audit.vetting import vet
from lrkit.audit.watching import Watch, watch

__all__ = ["Watch", "trace", "vet", "watch"]
