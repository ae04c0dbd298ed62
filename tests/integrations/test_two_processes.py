import pytest
from distributed.launch import torchrun
from integrations import conformance
from integrations.expected import check
from support.toy import line
from support.with_transformers import IS_OLDEST


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return torchrun(conformance.__file__, tmp_path_factory.mktemp("two"))


@pytest.mark.parametrize("trainer", conformance.RUNNERS)
def test_updates_use_the_curve_on_both_ranks(ranks, trainer):
    conditions = conformance.ON_TWO_PROCESSES
    for results in ranks:
        check(conditions, [results["-".join([trainer, *each])] for each in conditions])


def test_the_accelerate_adapter_steps_once_for_all_processes(ranks):
    for results in ranks:
        rates = results["accelerate_with_the_adapter"]
        assert rates[55] == pytest.approx(0.05)
        assert rates[10:] == pytest.approx([*line(90), 0])


def test_a_plain_accelerator_prepare_is_stopped(ranks):
    for results in ranks:
        message = results["accelerate_without_the_adapter"]
        assert "2 times too fast" in message
        assert "lrkit.integrations.accelerate.prepare" in message


def test_accelerate_resumes_a_scheduler_that_it_stepped_once_per_process(ranks):
    for results in ranks:
        assert results["accelerate_after_the_switch"] == pytest.approx(line(20)[5:11])


@pytest.mark.parametrize("trainer", ["lightning", "transformers", "accelerate"])
def test_a_plateau_sees_the_mean_of_the_ranks(ranks, trainer):
    for results in ranks:
        assert results[f"{trainer}_plateau"] == [0.1, 0.1, 0.05, 0.025]


@pytest.mark.skipif(IS_OLDEST, reason="its own count of tokens fails on several processes")
def test_the_trainer_counts_the_tokens_of_both_ranks(ranks):
    for results in ranks:
        assert results["transformers_tokens"] == pytest.approx(line(4))


@pytest.mark.parametrize(
    ("trainer", "files"),
    [
        ("lightning", ["finished-step={}.ckpt", "lrkit.json"]),
        ("transformers", ["checkpoint-{}", "lrkit.json", "lrkit.json"]),
    ],
)
def test_both_ranks_stop_at_the_first_ones_deadline_and_save(ranks, trainer, files):
    first, second = (results[f"{trainer}_deadline"] for results in ranks)
    used, found = first
    assert second == first
    assert len(used) in (39, 40)
    assert used == pytest.approx(line(40)[: len(used)], abs=0.003)
    assert found == [name.format(len(used)) for name in files]


def test_three_epochs_keep_their_meaning_on_more_processes(ranks):
    for results in ranks:
        assert results["lightning_on_more_processes"] == pytest.approx([0.1] * 4 + [0.01] * 4)
