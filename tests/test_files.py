"""The one way to write a file."""

import json
import os
import stat

import pytest

from lrkit import ScheduleError
from lrkit.files import FileKind, Output

NOTE = FileKind("a note", lambda head: "note" in json.loads(head))


def test_an_output_replaces_an_earlier_one_and_keeps_its_permissions(tmp_path):
    path = tmp_path / "new" / "folder" / "note.json"
    Output(path, NOTE).write('{"note": 1}')
    path.chmod(0o640)
    Output(path, NOTE).write('{"note": 2}')
    assert path.read_text() == '{"note": 2}'
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("content", [b'{"loss": 1}', b"import torch\n", b"\x80\x04", b"[" * 10**5])
def test_a_file_of_another_kind_is_refused_before_the_work(tmp_path, content):
    (path := tmp_path / "theirs").write_bytes(content)
    with pytest.raises(ScheduleError, match="is not a note"):
        Output(path, NOTE)
    assert path.read_bytes() == content


def test_a_file_that_appears_during_the_work_is_refused_too(tmp_path):
    output = Output(tmp_path / "note.json", NOTE)
    output.path.write_text("step,lr\n")
    with pytest.raises(ScheduleError, match="is not a note"):
        output.write('{"note": 1}')
    assert output.path.read_text() == "step,lr\n"


def test_an_input_is_refused_under_any_name(tmp_path):
    (source := tmp_path / "note.json").write_text('{"note": 1}')
    (link := tmp_path / "link").symlink_to(source)
    with pytest.raises(ScheduleError, match="also an input"):
        Output(link, NOTE, inputs=["cosine", "x" * 5000, source])


def test_a_link_stays_and_its_target_is_written(tmp_path):
    (link := tmp_path / "latest").symlink_to("note.json")
    Output(link, NOTE).write('{"note": 1}')
    assert link.is_symlink()
    assert (tmp_path / "note.json").read_text() == '{"note": 1}'


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path):
    (path := tmp_path / "note.json").write_text('{"note": 1}')
    with pytest.raises(KeyboardInterrupt), Output(path, NOTE).open() as file:
        file.write(b'{"no')
        raise KeyboardInterrupt
    assert path.read_text() == '{"note": 1}'
    assert list(tmp_path.iterdir()) == [path]


def test_a_place_that_can_hold_no_file_is_refused_before_the_work(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ScheduleError, match="is a folder"):
        Output(tmp_path, NOTE)
    with pytest.raises(ScheduleError, match="is not a folder"):
        Output(tmp_path / "file" / "note.json", NOTE)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    Output(pipe, NOTE).write("hello")
    assert os.read(reader, 10) == b"hello"
    os.close(reader)
    assert pipe.is_fifo()
