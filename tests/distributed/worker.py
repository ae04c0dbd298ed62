"""Six runs in lockstep, so that one launch and one kill serve them all. Started by torchrun.

They go on from the folder's checkpoint if it has one. If not, they write one, and the last rank
dies a few updates later. The runs in `steered.py` use the same launch and the same kill.
"""

import gc
import io
import json
import os
import signal
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from distributed import steered
from distributed.launch import report
from distributed.plan import AXES, KILL, SAVE, STRATEGIES, TOKENS, UPDATES, tokens_of
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

import lrkit


def collectives():
    return dist.group.WORLD._get_sequence_number_for_group()


class Run:
    def __init__(self, strategy, axis):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(6, 6), torch.nn.Linear(6, 6))
        if strategy == "fsdp2":
            self.model = fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
        else:
            self.model = DistributedDataParallel(model)
        self.zero, self.axis = strategy == "zero", axis
        if self.zero:
            self.optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW, lr=0.1)
        else:
            self.optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
        length = {"tokens": TOKENS} if axis == "tokens" else {"steps": UPDATES}
        self.scheduler = lrkit.Scheduler(self.optimizer, lrkit.linear(warmup="25%"), **length)
        self.seen = {"rates": [], "in_training": 0, "in_step": 0}

    def watch(self):
        def note(optimizer, args, kwargs):
            self.seen["rates"].append(optimizer.param_groups[0]["lr"])

        (self.optimizer.optim if self.zero else self.optimizer).register_step_pre_hook(note)

    def update(self, number):
        start = collectives()
        self.model(torch.full((2, 6), 1.0 + dist.get_rank())).square().mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        tokens = torch.tensor(tokens_of(number, dist.get_rank()))
        dist.all_reduce(tokens)
        before = collectives()
        self.scheduler.step(**{"tokens": int(tokens)} if self.axis == "tokens" else {})
        self.seen["in_training"] += before - start
        self.seen["in_step"] += collectives() - before

    def state_dict(self):
        if self.zero:  # torch's helper does not know its shards, so it is saved whole
            for rank in range(dist.get_world_size()):
                self.optimizer.consolidate_state_dict(to=rank)
                if rank == dist.get_rank():
                    torch.save(self.optimizer.state_dict(), whole := io.BytesIO())
            model, optimizer = self.model.state_dict(), whole.getvalue()
        else:
            model, optimizer = get_state_dict(self.model, self.optimizer)
        return {"model": model, "optimizer": optimizer, "scheduler": self.scheduler.state_dict()}

    def load_state_dict(self, state):
        self.scheduler.load_state_dict(state["scheduler"])
        if self.zero:
            self.model.load_state_dict(state["model"])
            self.optimizer.load_state_dict(torch.load(io.BytesIO(state["optimizer"])))
        else:
            states = {"model_state_dict": state["model"], "optim_state_dict": state["optimizer"]}
            set_state_dict(self.model, self.optimizer, **states)


def losses_around_a_range_test():
    """An evaluation leaves the gathered weights in a sharded model."""
    run, batch = Run("fsdp2", "updates"), torch.ones(2, 6)

    def step(batch):
        run.optimizer.zero_grad()
        (loss := run.model(batch).square().mean()).backward()
        run.optimizer.step()
        return loss.item()

    with torch.no_grad():
        before = run.model(batch).square().mean().item()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        lrkit.range_test(run.model, run.optimizer, step, [batch], steps=20)
    return [before, step(batch)]


def join():
    # A restart keeps the launcher's store, and with it the addresses of the dead workers.
    store, rank, size = next(dist.rendezvous("env://"))
    own = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
    dist.init_process_group("gloo", store=own, rank=rank, world_size=size)


def main(folder):
    runs = {f"{each}-{axis}": Run(each, axis) for each in STRATEGIES for axis in AXES}
    seen = {name: run.seen for name, run in runs.items()}
    resumed = (folder / "checkpoint" / ".metadata").exists()
    if resumed:
        dcp.load(runs, checkpoint_id=folder / "checkpoint")
    for run in runs.values():
        run.watch()
    if dist.get_world_size() > 1:
        seen["cooled"] = steered.cooled_down(folder, resumed)
        if resumed:
            seen["timed"] = steered.timed()
            seen["own numbers"] = steered.with_own_numbers()
            seen["range_test"] = losses_around_a_range_test()
    for number in range(SAVE if resumed else 0, UPDATES):
        if number == SAVE and not resumed:
            dcp.save(runs, checkpoint_id=folder / "checkpoint")
        if number == KILL and not resumed:
            (folder / f"before-{dist.get_rank()}.json").write_text(json.dumps(seen))
            dist.barrier()
            if dist.get_rank() == dist.get_world_size() - 1:
                os.kill(os.getpid(), signal.SIGKILL)
        for run in runs.values():
            run.update(number)
    report(seen | {"restarts": int(os.environ["TORCHELASTIC_RESTART_COUNT"])})


if __name__ == "__main__":
    warnings.simplefilter("error", lrkit.ScheduleWarning)
    gc.freeze()  # or the collector spends seconds on the imports
    join()
    main(Path(sys.argv[1]))
    dist.barrier()
    dist.destroy_process_group()
