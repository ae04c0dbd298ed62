"""What the name of a column or a setting means: a rate, a step, an epoch or a loss."""

import re
import unicodedata
from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache

# Weights & Biases puts the run before the metric in a chart's export: "run - train/loss".
RUN_SEPARATOR = " - "

# Names that lrkit gives to numbers which have none in the log.
BAR = "bar"  # the count of a progress bar that may be the training's
COUNTER = "counter"  # with a number: the first, second, ... count on a line, as in [3/40][120/390]
GROUP = "group"
RANK = "rank"  # of the process that printed a line
ROW = "row"  # for --step-column: the rows themselves are counted

STEPS_SO_FAR = "total_count"  # which ESPnet prints after each epoch

_CACHED_NAMES = 4096
_LONGEST_SHOWN = 120  # characters of a name in a message


class StepRank(IntEnum):
    """How well a column tells the position in the run, best first."""

    UPDATES = 0
    STEPS = 1
    LOG_CALLS = 2  # W&B counts calls of `log`, which need not be updates
    BATCHES = 3
    EPOCHS = 4
    POSSIBLE = 5  # an abbreviation or the like, which counts only if its values rise


class RateRank(IntEnum):
    """How likely a column is the learning rate of each step, best first."""

    RATE = 0
    SUMMARY = 1  # by epoch, or on validation rows
    SETTING = 2  # such as max_lr
    UNNAMED = 3  # "Value", in TensorBoard's download
    MULTIPLIER = 4  # a factor on the peak, such as lr_scale
    POSSIBLE = 5  # just "rate"


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FILLERS = _set("train training trainer current cur curr num number n no nr idx index id count")
_FILLERS |= _set("completed history")
_STEP_WORDS = {
    StepRank.UPDATES: "globalstep globaliter globaliteration update optimizerstep optimstep "
    "optstep updatestep gradientstep gstep",
    StepRank.STEPS: "step iter iteration itr it",
    StepRank.BATCHES: "batch minibatch globalbatch microstep",
    StepRank.EPOCHS: "epoch ep epo epch",
    StepRank.POSSIBLE: "s st stp gs i upd episode round timestep totalstep totaliter "
    "totaliteration totalit totaltimestep totalbatch",
}
_STEP_RANKS = {word: rank for rank, text in _STEP_WORDS.items() for word in text.split()}
_TOTAL_STEPS = _set("totalsteps maxsteps maxiters totaloptimizationsteps")
_TOTAL_EPOCHS = _set("totalepochs maxepochs")

_NOT_RATES = _set("momentum decay wd gamma type warmup steps milestones patience loss time size")
_NOT_RATES |= _set("power drop epochs iters interval period cycles boundaries psnr acc accuracy")
_MULTIPLIERS = _set("scale mult mul multiplier factor ratio frac coef")
_RATE_SETTINGS = _set("peak max min base initial init start end final best target minimum")
_RATE_SETTINGS |= _set("config params hparams args vs samples tokens")

_VALIDATION = _set("val valid validation validating validate eval evaluation evaluating")
_VALIDATION |= _set("test testing dev predict")
_LOSSES = _set("loss losses nll ce xent crossentropy")
_NOT_LOSSES = _set("scale scaler scaling weight best type")
_PLAIN_LOSS = _LOSSES | _VALIDATION | _set("train training step epoch total avg mean average")

# Other spellings, as regular expressions, and the words that they stand for.
_SPELLINGS = {
    r"learn(ing)?[\W_]*rates?|\blrs\b|\bl_?rate\b|\bcurr?lr\b|\w*学习率": "lr",
    r"\blrm\b": "lr multiplier",
    r"\btrl\b|\btloss\b|训练损失": "train loss",
    r"\btel\b|\bvloss\b|验证损失": "val loss",
    r"损失": "loss",
    r"^轮[次数]?$": "epoch",
    r"^(步[数骤]?|迭代)$": "step",
    r"(?<=step)/(max|total)_steps$": "",  # one name for a cell such as "10/500"
}


# "lr" with a letter on both sides, as in "already", is no word, unless its case sets it apart.
_RATE_MENTION = re.compile(
    r"[Ll](?:[Rr](?:(?<![A-Za-z]..)|(?![A-Za-z])|(?<=L.)|(?<=r)(?=[A-Z])|(?=ate))"
    r"|(?i:earn(?:ing)?[\W_]{0,3}rate|_rate))|学习率"
)


def may_mention_rate(text: str) -> bool:
    """Whether any name in a text may be a learning rate's: a quick look before it is parsed."""
    return bool(_RATE_MENTION.search(text))


def run_of(name: str) -> str:
    """The run that a column belongs to, or "" where the name does not say."""
    return name.rpartition(RUN_SEPARATOR)[0]


def metric_of(name: str) -> str:
    return name.rpartition(RUN_SEPARATOR)[2]


def total_of(name: str) -> str:
    """The column for the 500 of a count such as 7/500."""
    return f"{name} (total)"


def rounding_of(name: str) -> str:
    """The column for the rounding error of a count such as 33K."""
    return f"{name} (rounding)"


def described_by(name: str) -> str:
    """The count that a column of totals or rounding errors belongs to; else the name itself."""
    return name.removesuffix(total_of("")).removesuffix(rounding_of(""))


@lru_cache(maxsize=_CACHED_NAMES)
def words(name: str) -> tuple[str, ...]:
    """The words of a name, without its run: "a - train/LearningRate_0" has train, lr and 0."""
    metric = metric_of(name)
    if metric.upper().endswith(("__MIN", "__MAX")):  # the band around a W&B line
        return ()
    spaced = folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", metric))
    for spelling, meaning in _SPELLINGS.items():
        spaced = re.sub(spelling, f" {meaning} ", spaced)
    return tuple(re.findall(r"[^\W\d_]+|\d+", spaced))


@lru_cache(maxsize=_CACHED_NAMES)
def _core(name: str) -> str:
    return "".join(word for word in words(name) if word not in _FILLERS)


@lru_cache(maxsize=_CACHED_NAMES)
def step_rank(name: str) -> StepRank | None:
    """How well the column tells the position; None if it does not."""
    if name.lower().endswith("_step") and words(name) == ("step",):
        return StepRank.LOG_CALLS
    if name.lower().endswith("/s"):  # a speed, such as it/s
        return None
    if is_total_epochs(name):
        return None
    core = _core(name)
    if core in _STEP_RANKS:
        return _STEP_RANKS[core]
    singular = re.sub(r"(?<=batch)es$|s$", "", core)
    if singular in ("ep", "i", "s"):  # eps, is and ss are no plurals
        return None
    return _STEP_RANKS.get(singular)


def is_position(name: str) -> bool:
    """Whether the name alone shows that the column counts steps or epochs."""
    # "epochs" is more often a setting, as in a table with one row for each run of a sweep.
    return step_rank(name) not in (None, StepRank.POSSIBLE) and _core(name) != "epochs"


def is_epoch(name: str) -> bool:
    return step_rank(name) is StepRank.EPOCHS


def is_counter(name: str) -> bool:
    """Whether the column is a count that has no name in the log."""
    return name == BAR or bool(re.fullmatch(rf"{COUNTER}\d+", name))


def is_total(name: str) -> bool:
    """Whether the column may state the run's length in steps."""
    return _core(name) in _TOTAL_STEPS


def is_total_epochs(name: str) -> bool:
    return _core(name) in _TOTAL_EPOCHS or words(name) in (("num", "epochs"), ("n", "epochs"))


def is_count(name: str) -> bool:
    """Whether the column holds whole numbers, so that a comma in one groups thousands."""
    return is_total(name) or not (step_rank(name) is None or is_epoch(name))


def is_skipped(name: str) -> bool:
    """Whether the column counts the updates that were skipped, as after an overflow."""
    return _core(name) in ("skipped", "skippedsteps", "skippedupdates")


def is_monitored(name: str) -> bool:
    """Whether Lightning's LearningRateMonitor named the column, after the optimizer's class."""
    return bool(re.match(r"lr-[A-Z]|(?i:lr[- ](adam|sgd))", metric_of(name)))


@lru_cache(maxsize=_CACHED_NAMES)
def rate_rank(name: str) -> RateRank | None:
    """How likely the column is the learning rate; None if it is not."""
    in_order = words(name)
    found = set(in_order)
    if not found:
        return None
    if is_monitored(name):
        # Lightning names groups freely ("lr-Adam/no_decay") and marks what is no rate at the end.
        if in_order[-1] == "momentum" or in_order[-2:] == ("weight", "decay"):
            return None
        return RateRank.RATE
    if _core(name) == "value":
        return RateRank.UNNAMED
    if in_order == ("rate",):
        return RateRank.POSSIBLE
    if "lr" not in found or (found & _NOT_RATES and not _names_a_group(in_order)):
        return None
    if found & _MULTIPLIERS:
        return RateRank.MULTIPLIER
    if found & _RATE_SETTINGS:
        return RateRank.SETTING
    if "epoch" in found or is_validation(name):
        return RateRank.SUMMARY
    return RateRank.RATE


def _names_a_group(in_order: tuple[str, ...]) -> bool:
    """Whether it is the rate of the parameters without weight decay, as in "lr/no_decay"."""
    return "no" in in_order and _NOT_RATES.intersection(in_order) == {"decay"}


def is_rate(name: str) -> bool:
    """Whether the name alone shows that the column is a learning rate, or a factor on one."""
    return rate_rank(name) not in (None, RateRank.UNNAMED, RateRank.POSSIBLE)


def is_plain_rate(name: str) -> bool:
    """Whether the name says "learning rate" and nothing more."""
    return _core(name) == "lr"


def is_validation(name: str) -> bool:
    return not _VALIDATION.isdisjoint(words(name))


@lru_cache(maxsize=_CACHED_NAMES)
def loss_rank(name: str) -> tuple[bool, bool, int] | None:
    """A key that sorts a plain training loss of each step first; None if the column is no loss."""
    found = set(words(name))
    if not found & _LOSSES or found & _NOT_LOSSES:
        return None
    other_words = found - _PLAIN_LOSS
    if "loss" in found:  # beside a plain loss, "nll_loss" is a part of it
        other_words |= found & (_LOSSES - {"loss"})
    return is_validation(name), "epoch" in found, len(other_words)


def is_plain_loss(name: str) -> bool:
    """Whether the name is that of a whole loss, and not of a part such as "box_loss"."""
    rank = loss_rank(name)
    return rank is not None and not rank[-1]


def is_key(name: str) -> bool:
    """Whether the column names the metric of each row, in a table with one value a row."""
    return _core(name) in {"key", "metric", "metricname", "metrickey", "tag", "name", "variable"}


def is_value(name: str) -> bool:
    return _core(name) in {"value", "metricvalue"}


def is_run(name: str) -> bool:
    return _core(name) in {"run", "runname", "runuuid", "dirname"}


def is_phase(name: str) -> bool:
    return _core(name) in {"mode", "phase", "split", "stage"}


def is_group(name: str) -> bool:
    return _core(name) in {GROUP, "paramgroup", "pg"}


def is_known(name: str) -> bool:
    """Whether the column may be a position, a rate, a loss, or a fact about the run's length."""
    ranks = step_rank(name), rate_rank(name), loss_rank(name)
    if any(rank is not None for rank in ranks) or name == STEPS_SO_FAR:
        return True
    return is_total(name) or is_total_epochs(name) or is_skipped(name) or is_counter(name)


def same(first: str, second: str) -> bool:
    return folded(first) == folded(second)


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def listing(names: Iterable[object], most: int = 12) -> str:
    """Names for a message: quoted, so that control characters stay text, and not too many."""
    every = list(names)
    shown = ", ".join(repr(str(name)[:_LONGEST_SHOWN]) for name in every[:most])
    if len(every) > most:
        return f"{shown} and {len(every) - most} more"
    return shown
