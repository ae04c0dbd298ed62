"""What the workers do, for them and for the test that checks them."""

STRATEGIES = ("ddp", "fsdp2", "zero")
AXES = ("updates", "tokens")
UPDATES, SAVE, KILL = 16, 6, 9
TOKENS = 2000

# The steered run: when the request is written, how long it cools, and when it is saved and killed.
REQUEST, COOLING, SAVE_COOLING, KILL_COOLING = 30, 60, 70, 80


def tokens_of(update, rank):
    """The batch grows during the run, and differs between the ranks."""
    return 20 + 5 * update + 3 * rank
