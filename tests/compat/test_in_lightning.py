"""The recipes in a real Trainer, judged by the rates that the updates really used."""

import importlib
import sys

import pytest
import torch
from compat.cases import BASES, CASES, close

from lrkit import ScheduleError
from lrkit.compat import asteroid

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(does not have many workers|resuming from a checkpoint|exists and is not|LeafSpec)"
)
PACKAGES = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}


@pytest.fixture(params=PACKAGES.values())
def pl(request):
    return pytest.importorskip(request.param)


def fit(pl, folder, case=CASES["dptnet"], loss=None, callbacks=(), resume=None, **limits):
    """Every update's rates and beta. An epoch has 4 updates, and every 6th is saved."""
    used, betas = [], []

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.loss_func = torch.nn.Linear(1, 1), loss or torch.nn.SmoothL1Loss()

        def training_step(self, batch, index):
            betas.append(float(self.loss_func.beta))
            return self.layer(batch).square().mean()

        def configure_optimizers(self):
            pairs = zip(self.layer.parameters(), BASES, strict=True)
            optimizer = torch.optim.Adam([{"params": [each], "lr": lr} for each, lr in pairs])
            optimizer.register_step_pre_hook(
                lambda done, *_: used.append([group["lr"] for group in done.param_groups])
            )
            return [optimizer], [{"scheduler": case.build(optimizer), "interval": "step"}]

    saver = pl.callbacks.ModelCheckpoint(folder, "{step}", every_n_train_steps=6, save_top_k=-1)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = pl.Trainer(accelerator="cpu", callbacks=[saver, *callbacks], **quiet, **limits)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(4, 1)), ckpt_path=resume)
    return used, betas


@pytest.mark.parametrize(
    ("package", "name"),
    [("lightning", name) for name in CASES]
    + [("pytorch_lightning", name) for name in ("soundstorm", "asteroid_noam")],
)
def test_a_recipe_runs_and_resumes(package, name, tmp_path):
    pl, case = pytest.importorskip(PACKAGES[package]), CASES[name]
    used, _ = fit(pl, tmp_path, case, max_steps=7)
    assert used == [close(case.expected(n)) for n in range(7)]
    used, _ = fit(pl, tmp_path, case, resume=tmp_path / "step=6.ckpt", max_steps=13)
    assert used == [close(case.expected(n)) for n in range(6, 13)]


def test_beta_follows_the_epochs_and_resumes_within_one(pl, tmp_path):
    expected = [1.02 ** (update // 4) for update in range(12)]
    _, betas = fit(pl, tmp_path, callbacks=[asteroid.SinkPITBetaScheduler()], max_epochs=3)
    assert betas == close(expected)
    again = {"resume": tmp_path / "step=6.ckpt", "max_epochs": 3}
    _, betas = fit(pl, tmp_path, callbacks=[asteroid.SinkPITBetaScheduler()], **again)
    # Lightning 2.2 repeats the batch after which it saved.
    assert betas in (close(expected[6:]), close(expected[5:]))


def test_any_schedule_is_asked_once_an_epoch_and_a_tensor_is_filled(pl, tmp_path):
    loss, asked = torch.nn.Module(), []
    loss.register_buffer("beta", torch.tensor(1.0))
    callback = asteroid.SinkPITBetaScheduler(lambda epoch: asked.append(epoch) or 3 + epoch)
    _, betas = fit(pl, tmp_path, loss=loss, callbacks=[callback], max_epochs=2)
    assert (betas, asked) == ([3] * 4 + [4] * 4, [0, 1])
    assert isinstance(loss.beta, torch.Tensor)


def test_a_loss_without_beta(pl, tmp_path):
    callbacks = [asteroid.SinkPITBetaScheduler()]
    with pytest.raises(ScheduleError, match="loss_func is a MSELoss, with no beta"):
        fit(pl, tmp_path, loss=torch.nn.MSELoss(), callbacks=callbacks, max_epochs=1)


@pytest.mark.parametrize(("present", "absent"), [tuple(PACKAGES), tuple(PACKAGES)[::-1]])
def test_with_only_one_package_installed(present, absent, monkeypatch, tmp_path):
    pl = pytest.importorskip(PACKAGES[present])
    for name in ("lrkit.training.callback", "lrkit.compat._sinkpit"):
        module = importlib.import_module(name)
        parent, _, child = name.rpartition(".")
        monkeypatch.setattr(sys.modules[parent], child, module)  # so that it is put back
        monkeypatch.delitem(sys.modules, name)
    with monkeypatch.context() as hidden:
        hidden.setitem(sys.modules, absent, None)
        make = asteroid.SinkPITBetaScheduler
    assert make.__mro__[2:] == (pl.Callback, object)
    assert fit(pl, tmp_path, callbacks=[make()], max_epochs=2)[1] == close([1] * 4 + [1.02] * 4)
