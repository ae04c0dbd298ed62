"""What VITS and its forks print: the epoch, and below it a bare list of losses, step and rate."""

import re

from lrkit.logs.formats import pattern
from lrkit.logs.formats.base import Format

_NUMBER = r"[-\w.]{1,30}"
# The fourth loss is that of the mel spectrogram. RVC lists none, and names them on the next line.
_LIST = (
    rf"\[(?:(?:{_NUMBER}, ){{3}}(?P<loss_mel>{_NUMBER}), )?(?:{_NUMBER}, ){{0,20}}"
    r"(?P<step>\d+), (?P<lr>\d[.e][-\d.e]+)\]\s*$"
)
_EPOCH = r"Train Epoch: (?P<epoch>\d+) \[[\d.]+%\]"
_ROW = re.compile(rf"{_EPOCH}|{_LIST}|loss_mel=(?P<mel_loss>{_NUMBER})")
_REPORT = re.compile(rf"{_EPOCH}.{{0,100}}\n.{{0,300}}?{_LIST}", re.MULTILINE)

VITS = Format(
    "VITS",
    lambda source: bool(_REPORT.search(source.head_text)),
    lambda source, wants: pattern.matches(source, _ROW),
)
