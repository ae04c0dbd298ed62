"""The oldest version of each trainer that the adapters support."""

import re
import sys

from lrkit.errors import ScheduleError

# The extras in pyproject.toml have the same floors, and `make test-oldest` runs on them.
FLOORS = {
    "accelerate": (1, 0),
    "lightning": (2, 2),
    "pytorch_lightning": (2, 2),
    "transformers": (4, 46),
}


def installed(package: str) -> tuple[int, ...]:
    """The major and minor version of a package that has been imported."""
    numbers = re.findall(r"\d+", sys.modules[package].__version__)
    return tuple(int(number) for number in numbers[:2])


def require(package: str) -> None:
    """Refuse a trainer that is older than its floor, where a rate could be wrong unnoticed."""
    if installed(package) < FLOORS[package]:
        floor = ".".join(map(str, FLOORS[package]))
        raise ScheduleError(
            f"lrkit needs {package} {floor} or newer, but {sys.modules[package].__version__} is "
            f'installed. Run `pip install --upgrade "{package}>={floor}"`.'
        )
