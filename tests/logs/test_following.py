"""`lrkit check --follow`, on a file that grows and on a pipe."""

import os
import threading
import time
from functools import partial

import pytest
from cli.conftest import cli  # noqa: F401

import lrkit
from lrkit.logs import check, following, read

MEANT = "linear", "peak=0.1", "warmup=50", "--steps", "1000"


def lines(speed=1, first=0, last=1000):
    def rate(t):
        return 0.1 * (t / 50 if t < 50 else max(1000 - t, 0) / 950)

    return [f"step {t} loss 2.5 lr {rate(speed * t):.6e}\n" for t in range(first, last, 10)]


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(following, "LEAST_PAUSE", 0.001)
    monkeypatch.setattr(following, "_PAUSE_PER_WORK", 0)


def followed(path, rows, *meant, rows_at_a_time):
    """Follow a job that writes some more rows after each look, and is stopped if it has none."""
    waiting, said, idle = list(rows), [], iter(range(2000))

    def read_and_train(path):
        try:
            return read(path)
        finally:
            if not waiting and next(idle, None) is None:
                raise KeyboardInterrupt
            with path.open("a") as file:
                file.writelines(waiting[:rows_at_a_time])
            del waiting[:rows_at_a_time]

    def judged(log):
        return check(log, *meant)

    return following.follow(path, read_and_train, judged, said.append), said


@pytest.mark.parametrize(("first", "last"), [(0, 1000), (10, 1001)])
def test_a_healthy_run_is_followed_to_its_planned_end(tmp_path, first, last):
    rows = lines(first=first, last=last)
    meant = lrkit.linear(peak=0.1, warmup=50)
    report, said = followed(tmp_path / "train.log", rows, meant, 1000, rows_at_a_time=33)
    assert (report.verdict, len(report.log.steps)) == ("as meant", len(rows))
    assert len(said) == 1 and "Waiting" in said[0]


def test_a_fault_ends_it_early(tmp_path):
    meant = lrkit.linear(peak=0.1, warmup=50)
    report, _ = followed(tmp_path / "train.log", lines(speed=2), meant, 1000, rows_at_a_time=10)
    assert report.findings[0].code == "too-fast" and report.log.steps[-1] < 100


def test_with_no_length_it_says_so_and_goes_on_until_it_is_stopped(tmp_path):
    path, said = tmp_path / "train.log", []
    path.write_text("".join(lines(last=300)))

    def stop(text):
        said.append(text)
        raise KeyboardInterrupt

    report = following.follow(path, read, partial(check, find_config=False), stop)
    assert "length" in said[0]
    assert report.verdict == "not checked" and "interrupted at step 290" in report.reason


@pytest.fixture
def piped(request, tmp_path):
    """Run the command on a pipe. The job writes its rows, and then keeps the pipe open or not."""

    def command(rows, stays_open=False):
        os.mkfifo(pipe := tmp_path / "pipe")
        has_returned = threading.Event()

        def job():
            with pipe.open("w") as file:
                print(*rows, sep="", end="", file=file, flush=True)
                has_returned.wait(60 if stays_open else 0)

        (writer := threading.Thread(target=job)).start()
        result = request.getfixturevalue("cli")("check", pipe, *MEANT, "--follow", "--json")
        assert writer.is_alive() or not stays_open
        has_returned.set()
        writer.join()
        return result

    return command


def test_a_pipe_is_left_at_a_fault_while_the_job_goes_on(piped):
    assert piped(lines(speed=2, last=100), stays_open=True).status == 1


@pytest.mark.parametrize(("speed", "status"), [(1, 0), (2, 1)])
def test_a_job_that_has_made_its_updates_may_save_its_model(tmp_path, speed, status):
    os.mkfifo(pipe := tmp_path / "pipe")
    has_been_checked, verdicts = threading.Event(), []

    def judged(log):
        has_been_checked.set()
        return check(log, lrkit.linear(peak=0.1, warmup=50), 1000)

    def job():
        with pipe.open("w") as file:
            print(*lines(speed), sep="", end="", file=file, flush=True)
            has_been_checked.wait(60)
            time.sleep(0.5)
            verdicts.append("saved")

    (writer := threading.Thread(target=job)).start()
    verdicts.append(following.follow(pipe, read, judged, print).exit_status)
    writer.join()
    assert verdicts == ["saved", status]


def test_a_job_that_dies_early_does_not_pass(piped):
    result = piped(lines(last=400))
    assert result.status == 3 and "closed at step 390" in result.json["reason"]


def test_a_pipe_with_no_rates_is_bad_input(piped):
    result = piped(["Traceback (most recent call last):\n"])
    assert result.status == 2 and "Cannot read the pipe" in result.err
