"""A resumed run would get other rates than the unbroken one, or could not resume.

`vet` saves both states at three places, loads them into a new optimizer and scheduler, and compares
the rates that follow. The state lacks something that the rate depends on, cannot be pickled, or
holds a scheduler that still points to the old optimizer.

Example: a warmup wrapper's `state_dict()` holds the scheduler that follows it. After a resume, that
one drives a copy of the optimizer.

Fix: keep every counter in `state_dict()`, as plain numbers, or use `lrkit.Scheduler`.
"""

from lrkit.logs.findings import Finding
from lrkit.logs.live import FailedResume
from lrkit.logs.observation import Observation
from lrkit.logs.rule import Remarks, Role, Rule

CODE = "resume-differs"


def from_facts(observation: Observation) -> Remarks:
    """Only the usual way to resume is held against a scheduler."""
    trials = observation.live.failed_resumes if observation.live else ()
    for trial in trials:
        if trial.order is None:
            yield _finding(trial)
            return
        yield f"Loading {trial.order} would go wrong. {_finding(trial).evidence}"


def _finding(trial: FailedResume) -> Finding:
    detail = {"at_step": trial.at_step, "resumed_at": trial.resumed_at}
    if trial.error is not None:
        return Finding(
            CODE,
            detail,
            f"A resume at update {trial.resumed_at:,} fails. {trial.error}",
            "The scheduler's state cannot be saved, or it cannot go on from what it saved.",
            "Keep only plain numbers in its state_dict(), or use lrkit.Scheduler.",
        )
    return Finding(
        CODE,
        detail,
        f"After a resume at update {trial.resumed_at:,}, update {trial.at_step:,} uses a rate of "
        f"{trial.rate:.6g}, where the unbroken run uses {trial.unbroken_rate:.6g}.",
        "Its state lacks something that the rate depends on, or holds a scheduler that still "
        "points to the old optimizer.",
        "Mend its state_dict(), or use lrkit.Scheduler, whose position is all it needs.",
    )


RULE = Rule(CODE, __doc__, Role.SEPARATE, from_facts=from_facts)
