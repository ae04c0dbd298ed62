import pytest
from integrations.conformance import CONDITIONS, RUNNERS, run
from integrations.expected import check


@pytest.mark.parametrize("trainer", RUNNERS)
def test_updates_use_the_curve_on_one_process(trainer, tmp_path):
    check(CONDITIONS, [run(trainer, *each, tmp_path / "-".join(each)) for each in CONDITIONS])
