from importlib.util import find_spec
from pathlib import Path

import pytest
from distributed.launch import torchrun
from support.toy import line

pytestmark = pytest.mark.skipif(
    not find_spec("deepspeed"), reason="DeepSpeed is not installed; it compiles for minutes"
)


@pytest.mark.parametrize(("processes", "ways"), [(1, 4), (2, 1)])
def test_updates_use_the_curve_and_resume_at_every_stage(tmp_path, processes, ways):
    script = Path(__file__).with_name("with_deepspeed.py")
    for results in torchrun(script, tmp_path, processes=processes):
        assert len(results) == 4 * ways
        for name, (unbroken, resumed) in results.items():
            assert unbroken == pytest.approx(line(8, warmup=2), rel=1e-12), name
            assert resumed == unbroken[3:], name
