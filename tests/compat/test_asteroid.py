import pickle
import subprocess
import sys

import pytest
import torch
from compat.cases import CASES, checkpoint, close, resume, sgd, stepped

import lrkit
from lrkit.compat import asteroid

DPTNET = CASES["dptnet"]


@pytest.mark.parametrize("name", ["asteroid_noam", "dptnet"])
def test_as_tensor_honours_start_and_changes_nothing(name):
    scheduler = stepped(CASES[name].build(sgd()), 5)
    before = checkpoint(scheduler)
    expected = [CASES[name].expected(i)[0] for i in range(3, 13)]
    assert scheduler.as_tensor(2, 12).tolist() == pytest.approx(expected, rel=1e-6)
    assert checkpoint(scheduler) == before
    assert scheduler.as_tensor(4, 4).shape == (0,)


def test_as_tensor_has_100_000_values_by_default():
    assert DPTNET.build(sgd()).as_tensor().shape == (100_000,)


def test_plot_draws_on_pyplots_axes_and_shows_them(monkeypatch):
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    shown = []
    monkeypatch.setattr(plt, "show", lambda: shown.append(plt.gca().lines[0].get_xydata()))
    DPTNET.build(sgd()).plot(2, 6)
    plt.close()
    assert shown[0][:, 0].tolist() == [3, 4, 5, 6]
    assert shown[0][:, 1] == pytest.approx([DPTNET.expected(i)[0] for i in (3, 4, 5, 6)])


def test_dptnet_counts_epochs():
    scheduler = DPTNET.build(sgd())
    assert [scheduler.epoch, *(stepped(scheduler, 1).epoch for _ in range(5))] == [0, 0, 1, 1, 2, 2]
    longer = resume(lambda o: DPTNET.build(o, steps_per_epoch=4), checkpoint(scheduler))
    assert longer.epoch == 1


def test_step_ignores_its_arguments_and_zero_grad_reaches_the_optimizer():
    scheduler = DPTNET.build(sgd())
    parameter = scheduler.optimizer.param_groups[0]["params"][0]
    parameter.sum().backward()
    scheduler.zero_grad()
    scheduler.step(0.3, epoch=40)
    assert (parameter.grad, scheduler.step_num, scheduler.last_epoch) == (None, 1, 1)


def test_the_default_beta():
    betas = map(asteroid.sinkpit_default_beta_schedule, [0, 2, 116, 117, 10**6])
    assert list(betas) == close([1, 1.0404, 1.02**116, 10, 10])


def test_the_default_beta_as_a_native_schedule():
    loss = torch.nn.SmoothL1Loss()
    scheduler = lrkit.Scheduler(sgd(), lrkit.constant(), steps_per_epoch=3)
    beta = lrkit.staircase(every="1 epoch", factor=1.02, peak=1).clip(high=10)
    scheduler.drive(loss, "beta", beta)
    for update in range(400):
        assert loss.beta == close(asteroid.sinkpit_default_beta_schedule(update // 3))
        scheduler.step()


def test_the_callback_pickles_under_its_public_name():
    pytest.importorskip("lightning")
    data = pickle.dumps(asteroid.SinkPITBetaScheduler())
    assert b"_sinkpit" not in data
    assert pickle.loads(data).cooling_schedule is asteroid.sinkpit_default_beta_schedule


def test_without_torch_the_import_names_the_fix():
    script = "import sys; sys.modules['torch'] = None; import lrkit.compat.titok"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "lrkit.compat needs PyTorch. Run `pip install torch`" in result.stderr.splitlines()[-1]


def test_importing_loads_neither_lightning_nor_matplotlib():
    script = """
import sys, lrkit.compat
heavy = {"lightning", "pytorch_lightning", "matplotlib"}
assert lrkit.compat.asteroid.NoamScheduler and not heavy & sys.modules.keys()
sys.modules.update(lightning=None, pytorch_lightning=None)  # as if neither were installed
from lrkit.compat.asteroid import SinkPITBetaScheduler
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "needs Lightning. Run `pip install lightning`" in result.stderr.splitlines()[-1]
