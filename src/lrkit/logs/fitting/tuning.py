"""The tolerances and priors that `identify` and several rules share. A rule keeps its own.

tests/logs/test_tuning.py holds, for each name here, a log that is judged wrongly when the number
is changed. A number for which there is no such log should go. Read them as `tuning.NAME` where
they are used, so that the test can change them.

Costs and priors share one scale: about the digits that someone would have had to type. Of the
explanations that fit a log, the one with the lowest total is taken.
"""

# When a curve fits the rows

# Trainers that compute in 32 bits are off by about this share of the peak.
FLOAT32_NOISE = 3e-7
# Rates such as 2e-05 do not show how they were rounded. Few programs print fewer digits than this.
USUAL_DIGITS = 3
# A difference below this share of the peak does not change how a run trains.
NEGLIGIBLE = 0.01
# Where the rate is low, a difference matters if it is more than this share of the rate itself.
NEGLIGIBLE_OF_RATE = 0.1
# Trainers round their lengths in different ways, which moves a curve by up to a few updates. A
# short run gets less room: one update, and one more for each so many of its own.
MOST_DRIFT = 4
UPDATES_PER_DRIFT = 500
# A loss scaler skips up to some twenty updates at the start, and later about one in a thousand.
EARLY_SKIPS = 20
UPDATES_PER_SKIP = 200
# Lone rows off the curve are glitches of logging: one in a log, or this share of a long one.
ODD_ROW_SHARE = 0.01
# In a log with fewer rows, each row is evidence.
FEWEST_ROWS_WITH_ODD_ONE = 8
# A row is a spike if it stands out this many times as far as the rows around it move.
SPIKE = 4

# The cost of a match that is not exact

# Skipped updates are less likely than none, and many less likely than a few.
LAG_COST = 1.5
SKIP_COST = 0.25
# Coming near is worse than any exact fit, however odd its numbers.
NEAR_COST = 50.0
# Among curves that come near, twice the error costs this much.
MISFIT_COST = 3.0

# Presets, from the likeliest down. The common ones have a prior of 0.

UNUSUAL_PRESET = 7.0
RARE_PRESET = 20.0
# `identify` is not told the schedule, so it blames skipped updates only as a last resort.
LAGGED_PRESET = 13.0
# People choose levels, while lengths often follow from the size of the data.
LEVEL_DIGIT = 1.5
LENGTH_DIGIT = 0.6
# Anything that most schedules lack: a start above 0, a high floor, a warmup that no row shows.
SURPRISE = 1.0
HIGH_FLOOR = 0.25  # as a share of the peak
# A decay most often ends with the run, above all if the log states how long that is.
OTHER_LENGTH = 1.0
# A power this close to 1 only bends a plainer preset to fit the log's flaws.
NEARLY_ONE = 0.03
# A first fit whose typical error is this many tolerances is of the wrong preset.
HOPELESS = 30.0
# A warmup is taken to be linear unless another shape fits this many times better.
CURVED_WARMUP = 10.0
# With more drops than this at equal distances, `staircase` reads better than `multistep`.
FEW_DROPS = 4
# If no preset comes near, the warmup may be off by this share of the peak; failing that, any row
# may be off by the second. Either says more about a run than a list of knots does.
LOOSE_WARMUP = 0.35
LOOSE_CURVE = 0.02

# Faults, from the likeliest down. A wrong speed, a stuck rate and a rebound have a prior of 0.

LESS_USUAL_FAULT = 0.6
OCCASIONAL_FAULT = 1.5
RARE_FAULT = 5.0
SECOND_FAULT = 4.0
# Processes and accumulation steps come in powers of two, and seldom number more than 64.
POWER_OF_TWO = 0.8
LARGEST_USUAL_FACTOR = 64
# Where the log is close to the schedule anyway, only a cause that costs less is reported.
SIMPLE_CAUSE = 4.0
# Causes that cost at most this much more than the likeliest are its alternatives.
ALTERNATIVE_MARGIN = 3.0
# A cause that only comes near may leave at most this share of the difference unexplained.
MOST_UNEXPLAINED = 0.08
# A run that holds its peak this many times too long has another schedule, and not a slow one.
LONGEST_PLATEAU = 16

# With no schedule to compare with

# A run may go on a little after its decay, or stop a little before the end of it.
SPARE_LENGTH = 1.25
# A floor below this share of the peak trains no more than 0 does.
IDLE_FLOOR = 1e-3
# A run may spend this share of its length at a rate of 0, as when its length was rounded down.
IDLE_SHARE = 0.05
# A rate below this share of the peak is dead, even for a schedule that means to end very low.
DEAD_RATE = 1e-6
