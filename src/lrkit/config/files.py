"""The former home of `parsers`."""

import os
from pathlib import Path

from lrkit.config.parsers import parse_json, read

__all__ = ["parse_json", "read", "replace"]


def replace(path: Path, text: str) -> None:
    """Write a file so that a reader sees the old text or the new one, never half of one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
