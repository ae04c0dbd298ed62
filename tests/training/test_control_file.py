"""`lrkit steer`, the control file, and what a job does with it."""

import json
import os
import pickle
from pathlib import Path

import pytest
from pytest import approx
from training.loops import started, to_the_end, train

import lrkit
import lrkit.cli
from lrkit import ScheduleError, ScheduleWarning
from lrkit.stored import control

SAMPLE = Path(__file__).parent / "samples/control-version-1.json"


def test_version_1_is_read():
    request = control.parse(SAMPLE.read_bytes())
    assert request.cools_down
    assert request.schedule == lrkit.ramp(2000, end="10%", shape="1-sqrt")


def test_version_1_is_what_is_written(tmp_path):
    control.write(tmp_path / "control", control.cool_down(2000, end="10%"))
    written, stored = (json.loads(path.read_text()) for path in (tmp_path / "control", SAMPLE))
    assert written | {"nonce": ""} == stored | {"nonce": ""}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "run" / "control"


@pytest.fixture
def steer(file, capsys):
    def command(*words, target=file, status=0):
        with pytest.raises(SystemExit) as ending:
            lrkit.cli.main(["steer", str(target), *map(str, words)])
        printed = capsys.readouterr()
        assert ending.value.code == status, printed
        return printed.out + printed.err

    return command


def watching(file, updates=0):
    return started(updates, schedule=lrkit.constant(), steps=1000, control=file)


@pytest.mark.parametrize("at", [0, 1, 30, 51])
def test_a_request_is_carried_out_within_25_updates(file, steer, at):
    optimizer, scheduler = watching(file, at)
    assert "control.receipt" in steer("--cool-down", 40, "--shape", "linear")
    used = to_the_end(optimizer, scheduler)
    assert 40 < len(used) <= 65
    assert used[-40:] == approx([0.1 * (1 - t / 40) for t in range(40)])
    assert f"At update {scheduler.position - 40} " in control.receipt_path(file).read_text()
    assert sorted(each.name for each in file.parent.iterdir()) == ["control", "control.receipt"]


def test_a_request_applies_once_also_across_a_resume(file, steer):
    optimizer, scheduler = watching(file, 10)
    before = scheduler.state_dict()
    steer("ramp", "length=100", "end=50%")
    train(optimizer, scheduler, 60)
    after = watching(file)
    after[1].load_state_dict(scheduler.state_dict())
    assert train(*after, 200) == train(optimizer, scheduler, 200)

    earlier = watching(file)  # its checkpoint does not hold the request, so it takes it up
    earlier[1].load_state_dict(before)
    assert train(*earlier, 102)[-51::50] == [approx([0.075]), approx([0.05])]


def test_the_same_words_again_are_a_new_request(file, steer):
    optimizer, scheduler = watching(file)
    for _ in range(2):
        assert "replaces" not in steer("--cool-down", 100)
        train(optimizer, scheduler, 50)
    assert scheduler.curve.steps > 150
    steer("--cool-down", 100)
    assert "replaces an earlier request" in steer("--cool-down", 100)


@pytest.mark.parametrize("was_seen", [True, False])
def test_a_new_run_takes_no_request_from_before_it_nor_does_its_resume(file, steer, was_seen):
    job = watching(file)
    steer("--cool-down", 5)
    if was_seen:
        to_the_end(*job)
    with pytest.warns(ScheduleWarning, match="before this run began") as seen:
        _, scheduler = watching(file, 80)
    assert (len(seen), scheduler.curve.steps) == (1, 1000)
    resumed = watching(file)
    resumed[1].load_state_dict(scheduler.state_dict())
    assert train(*resumed, 80) == [[0.1]] * 80


def test_a_request_waits_for_a_resume_and_the_job_prints_one_line(file, steer, capsys):
    state = watching(file, 30)[1].state_dict()
    steer("--cool-down", 5)
    job = watching(file)
    job[1].load_state_dict(state)
    assert len(to_the_end(*job)) == 6
    (line,) = capsys.readouterr().err.splitlines()
    assert "At update 31" in line


def test_a_request_goes_through_a_link(file, steer, tmp_path):
    job, link = watching(file), tmp_path / "latest"
    link.symlink_to(file)
    steer("--cool-down", 5, target=link)
    assert link.is_symlink() and len(to_the_end(*job)) == 6


def test_a_users_own_file_is_not_taken_for_the_receipt(file):
    file.parent.mkdir()
    control.receipt_path(file).write_text("2 coffees")
    with pytest.raises(ScheduleError, match="left as it is"):
        watching(file)
    assert control.receipt_path(file).read_text() == "2 coffees"


def request(**fields):
    return json.dumps({"format": "lrkit request", "version": 1, **fields}).encode()


@pytest.mark.parametrize(
    "content",
    [
        *(b"cool down", b"[1]", b"\xff\x00\xfe", b"[" * 10**5, b" " * (10**6 + 1)),
        pickle.dumps(lrkit.linear()),
        request(schedule={"type": "ramp", "end": 0})[:-9],
        request(version=2),
        request(
            schedule=json.loads('{"type": "shift", "by": 1, "schedule":' * 400 + "1" + "}" * 400)
        ),
        request(schedule="config.yaml"),
        request(schedule={"type": "custom", "function": "print"}),
        request(schedule={"_target_": "builtins.print"}),
        request(schedule={"type": "cosine"}, cools_down=True),
        request(schedule={"type": "ramp", "end": 0}, cools_down=True),
        request(schedule={"type": "ramp", "length": "1 h", "end": 0}),
        request(schedule={"type": "ramp", "end": -1}),
    ],
    ids=lambda content: repr(content[-40:]),
)
def test_a_broken_request_is_one_warning_and_a_good_one_still_works(file, steer, content):
    optimizer, scheduler = watching(file)
    file.write_bytes(content)
    with pytest.warns(ScheduleWarning, match="the job goes on") as seen:
        assert train(optimizer, scheduler, 80) == [[0.1]] * 80
    assert len(seen) == 1
    if b"lrkit request" not in content:
        assert "left as it is" in steer("--cool-down", 5, status=2)
        file.unlink()
    steer("--cool-down", 5)
    assert len(to_the_end(optimizer, scheduler)) <= 30


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
def test_a_pipe_does_not_stop_the_job(file):
    optimizer, scheduler = watching(file)
    os.mkfifo(file)
    with pytest.warns(ScheduleWarning, match="not a plain file"):
        train(optimizer, scheduler, 30)


def test_a_request_as_an_editor_saves_it(file):
    optimizer, scheduler = watching(file)
    text = request(schedule={"type": "hold", "level": "50%"}).decode()
    file.write_text(f"{text}\r\n", encoding="utf-8-sig")
    assert train(optimizer, scheduler, 2) == [[0.1], [0.05]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ((), "Say what the job should do"),
        (("--cool-down", 0), "--cool-down"),
        (("--cool-down", "soon"), "not a length"),
        (("--cool-down", "10m"), "minutes or millions"),
        (("--cool-down", 10, "min"), "quote a length"),
        (("--cool-down", 10, "--shape", "exponential"), "never reaches 0"),
        (("--cool-down", 10, "--end", "low"), "not a number"),
        (("cosnie",), 'Did you mean "cosine"'),
        (("cosine", "--end", "1%"), "go with --cool-down"),
    ],
)
def test_a_bad_request_leaves_the_file_alone(file, steer, words, message):
    watching(file)
    steer("hold")
    before = file.read_bytes()
    assert message in steer(*words, status=2)
    assert file.read_bytes() == before


def test_a_mistaken_path_is_refused(tmp_path, file, steer):
    assert "No job has watched" in steer("hold", status=2)
    watching(file)
    assert "Did you mean" in steer("hold", target=file.with_name("contrl"), status=2)
    assert "is a folder" in steer("hold", target=tmp_path, status=2)
    for name, text in ("train.py", "print(1)"), ("state.json", "{}"), ("__init__.py", ""):
        (other := tmp_path / name).write_text(text)
        steer("hold", target=other, status=2)
        assert other.read_text() == text
    assert [each.name for each in file.parent.iterdir()] == ["control.receipt"]
    with pytest.raises(ScheduleError, match="is a folder"):
        watching(tmp_path)
