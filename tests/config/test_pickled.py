"""Pickles read as data. tests/logs/test_meant_trainers.py reads the Trainer's own."""

import argparse
import collections
import enum
import pickle
import random
import sys
import zipfile
from pathlib import Path

import pytest

from lrkit import ScheduleError
from lrkit.config.parsers import pickle as pickled


def saved(tmp_path, content):
    path = tmp_path / "training_args.bin"
    path.write_bytes(content)
    return path


def zipped(tmp_path, content, compression=zipfile.ZIP_STORED):
    path = tmp_path / "training_args.bin"
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("training_args/data.pkl", content)
        archive.writestr("training_args/version", "3\n")
    return path


class Call:
    """Pickles as a call of `function`."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_fields_of_every_protocol(tmp_path, protocol):
    arguments = argparse.Namespace(
        lr=3e-4,
        kind=Call(enum.Enum, "cosine"),
        by_name=Call(getattr, enum.Enum, "COSINE_WITH_RESTARTS"),
        betas=(0.9, 0.95),
        keywords=collections.OrderedDict(min_lr=1e-6),
        state=argparse.Namespace(processes=8),
    )
    arguments.state.owner = arguments
    assert pickled.read(zipped(tmp_path, pickle.dumps(arguments, protocol))) == {
        "lr": 3e-4,
        "kind": "cosine",
        "by_name": "cosine_with_restarts",
        "betas": [0.9, 0.95],
        "keywords": {"min_lr": 1e-6},
        "state": {"processes": 8, "owner": None},
    }


@pytest.mark.parametrize("as_zip", [True, False])
def test_both_of_torchs_formats(tmp_path, as_zip):
    torch = pytest.importorskip("torch")
    arguments = argparse.Namespace(lr=0.1, weights=torch.ones(3))
    torch.save(arguments, tmp_path / "a.bin", _use_new_zipfile_serialization=as_zip)
    assert pickled.read(tmp_path / "a.bin") == {"lr": 0.1, "weights": None}


def test_the_saved_deepspeed_config_replaces_its_path(tmp_path):
    inner = argparse.Namespace(config={"scheduler": {"type": "WarmupLR"}})
    arguments = argparse.Namespace(deepspeed="/elsewhere/ds.json", hf_deepspeed_config=inner)
    assert pickled.read(saved(tmp_path, pickle.dumps(arguments)))["deepspeed"] == inner.config


def test_nothing_is_called(tmp_path):
    marker = tmp_path / "marker"
    content = pickle.dumps({"lr": 0.1, "other": Call(Path.touch, marker)})
    assert pickled.read(saved(tmp_path, content))["lr"] == 0.1
    assert not marker.exists()


def test_nothing_is_imported(tmp_path, monkeypatch):
    (tmp_path / "named_module.py").write_text("class Kind: ...")
    monkeypatch.syspath_prepend(tmp_path)
    content = b"}Vkind\ncnamed_module\nKind\n(Vcosine\ntRs."
    assert pickled.read(saved(tmp_path, content)) == {"kind": "cosine"}
    assert "named_module" not in sys.modules


def doubled(kind, times):
    value = kind([1])
    for _ in range(times):
        value = kind([value, value])
    return pickle.dumps({"a": value})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "damaged"),
        (b"PK\x03\x04 and no more", "damaged"),
        (pickle.dumps({"lr": 0.1})[:-4], "damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (pickle.dumps([1, 2]), "holds no settings"),
        (b"N" * (pickled.MAX_BYTES + 1), "limit of 4000000 bytes"),
        (b"N" * (pickled.MAX_OPERATIONS + 2) + b".", "operations"),
        (b"]" * 200 + b"a" * 199 + b".", "nests more than"),
        (doubled(list, 40), "more than 250000 values"),
        (doubled(tuple, 40), "tuple of more than"),
        (b"Nr\xff\xff\xff\x7f.", "damaged"),  # a memo of two billion entries
        (b"\x8e" + (2**60).to_bytes(8, "little"), "damaged"),  # as many bytes as that
    ],
    ids=range(12),
)
def test_refusals(tmp_path, content, message):
    with pytest.raises(ScheduleError, match=message):
        pickled.read(saved(tmp_path, content))


def test_the_limit_counts_unpacked_bytes(tmp_path):
    with pytest.raises(ScheduleError, match="limit of"):
        pickled.read(zipped(tmp_path, b"N" * 2 * pickled.MAX_BYTES, zipfile.ZIP_DEFLATED))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # about escapes in a damaged string
def test_any_damage_gives_settings_or_a_clear_error(tmp_path):
    chance = random.Random(0)
    whole = pickle.dumps(argparse.Namespace(lr=0.1, kind=Call(enum.Enum, "a"), more=[{"b": (1,)}]))
    refused = 0
    for original in (whole, zipped(tmp_path, whole).read_bytes()):
        for _ in range(300):
            content = bytearray(original)
            content[chance.randrange(len(content))] = chance.randrange(256)
            try:
                assert isinstance(pickled.read(saved(tmp_path, content)), dict)
            except ScheduleError:
                refused += 1
    assert refused > 100
