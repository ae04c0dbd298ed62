import json
import shutil
from itertools import pairwise
from pathlib import Path

import pytest
from distributed.launch import torchrun
from distributed.plan import (
    AXES,
    COOLING,
    KILL,
    KILL_COOLING,
    REQUEST,
    SAVE,
    SAVE_COOLING,
    STRATEGIES,
    TOKENS,
    UPDATES,
    tokens_of,
)

WORKER = Path(__file__).with_name("worker.py")


def rates(axis, processes_after_save):
    """`linear(warmup="25%")` with a peak of 0.1, by hand, at each update."""
    shares, tokens = [], 0
    for update in range(UPDATES):
        shares.append(tokens / TOKENS if axis == "tokens" else update / UPDATES)
        ranks = range(2 if update < SAVE else processes_after_save)
        tokens += sum(tokens_of(update, rank) for rank in ranks)
    return [0.1 * min(share / 0.25, (1 - share) / 0.75) for share in shares]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("killed")


@pytest.fixture(scope="module")
def restarted(folder):
    return torchrun(WORKER, folder, restarts=1)


@pytest.fixture(scope="module")
def alone(folder, restarted, tmp_path_factory):
    other = tmp_path_factory.mktemp("alone")
    shutil.copytree(folder / "checkpoint", other / "checkpoint")
    return torchrun(WORKER, other, processes=1)[0]


@pytest.mark.parametrize("axis", AXES)
@pytest.mark.parametrize("strategy", STRATEGIES)
class TestEachStrategy:
    def test_the_curve_is_unbroken_by_a_killed_worker(self, folder, restarted, strategy, axis):
        name, expected = f"{strategy}-{axis}", rates(axis, 2)
        for rank, results in enumerate(restarted):
            before = json.loads((folder / f"before-{rank}.json").read_text())[name]["rates"]
            after = results[name]["rates"]
            assert results["restarts"] == 1
            assert before == pytest.approx(expected[:KILL], rel=1e-12)
            assert after == pytest.approx(expected[SAVE:], rel=1e-12)
            assert after[: KILL - SAVE] == before[SAVE:]
            assert after == restarted[0][name]["rates"]

    def test_it_resumes_on_another_number_of_processes(self, alone, strategy, axis):
        used = alone[f"{strategy}-{axis}"]["rates"]
        assert used == pytest.approx(rates(axis, 1)[SAVE:], rel=1e-12)

    def test_step_communicates_nothing(self, restarted, strategy, axis):
        for results in restarted:
            collectives = results[f"{strategy}-{axis}"]
            assert collectives["in_training"] > 0
            assert collectives["in_step"] == 0


def test_ranks_with_different_clocks_have_one_rate_and_end_by_rank_0s_deadline(restarted):
    first, second = (results["timed"] for results in restarted)
    assert first["rates"] == second["rates"] and first["last"] == second["last"] == [0]
    used, times = first["rates"], first["times"]
    assert used[:51] == pytest.approx([0.1 * t / 50 for t in range(51)], rel=1e-14)
    assert used[50:] == pytest.approx([0.1 * min(1, (200 - t) / 80) for t in times[50:]], abs=0.003)
    assert all(after <= before for before, after in pairwise(used[50:]))
    assert 199 < first["ended"] <= 200
    assert first["collectives"] < len(used) / 8


def test_a_cool_down_that_only_rank_0_sees_survives_a_kill(folder, restarted):
    before = [json.loads((folder / f"before-{rank}.json").read_text())["cooled"] for rank in (0, 1)]
    after = [results["cooled"] for results in restarted]
    assert before[0] == before[1] and after[0] == after[1]
    assert len(before[0]) == KILL_COOLING
    assert before[0][SAVE_COOLING:] == after[0][: KILL_COOLING - SAVE_COOLING]
    used = before[0][:SAVE_COOLING] + after[0]
    assert REQUEST < len(used) - COOLING <= REQUEST + 25
    assert set(used[10:-COOLING]) == {0.1}
    assert used[-COOLING:] == pytest.approx(
        [0.1 * (1 - (t / COOLING) ** 0.5) for t in range(COOLING)]
    )


def test_a_range_test_leaves_an_evaluated_sharded_model_as_it_was(restarted):
    for results in restarted:
        before, after = results["range_test"]
        assert after == before


def test_ranks_whose_numbers_differ_have_one_rate_or_an_error_and_never_hang(restarted):
    first, second = (results["own numbers"] for results in restarted)
    assert first["one model"] == second["one model"] == pytest.approx(0.1)  # 2.05 is worse than 2
    for name in "independent", "own weights":
        assert [first[name], second[name]] == pytest.approx([1, 0.1])
    assert first["tokens"] == second["tokens"] and "sum over all ranks" in first["tokens"]
    assert "on every rank" in first["only rank 0 observes"]
