"""The settings of a program that lrkit does not know. They are shown, and never judged."""

from __future__ import annotations

from collections.abc import Iterator

from lrkit.config import stated_settings
from lrkit.errors import shown
from lrkit.logs.folder import FileRole, file_role
from lrkit.logs.meant.candidates import Statements
from lrkit.logs.meant.sources import FoundSettings, Origin
from lrkit.plot import printable


def notes_on(found: Statements) -> Iterator[str]:
    """For a run with no schedule to compare with: what it does state, and what was not read."""
    for each in found.refused[:1]:
        if each.remark:
            yield printable(f"In {each.source.name}, {each.remark}")
    for source in found.unknown:
        if source.problem and _is_own(source):
            yield printable(f"{source.name} could not be read: {source.problem}")
    if skipped := found.surroundings.skipped:
        yield (
            f"{len(skipped)} large YAML files were not read, such as {skipped[0]}. If one is this "
            "run's config, give it as the schedule."
        )
    if best := _best(found.unknown):
        listed = (
            f"{name}={shown(value)}" for name, value in stated_settings(best.settings).items()
        )
        yield printable(
            f"From {best.name}: {', '.join(listed)}. lrkit does not know what this script makes of "
            "its settings, so compare them with the logged rates yourself, or give the schedule."
        )


def _best(sources: list[FoundSettings]) -> FoundSettings | None:
    """The run's own settings that say most of the schedule; or else the only config that does."""
    sizes = {source: size for source in sources if (size := len(stated_settings(source.settings)))}
    if own := list(filter(_is_own, sizes)):
        return max(own, key=sizes.__getitem__)
    configs = [each for each in sizes if _role(each) in (FileRole.SETTINGS, FileRole.CONFIG)]
    return configs[0] if len(configs) == 1 else None


def _is_own(source: FoundSettings) -> bool:
    """Whether these are this run's settings, and not those of some other script."""
    if source.origin in (Origin.IN_LOG, Origin.TRACKER):
        return True
    return source.origin is Origin.RUN_FOLDER and _role(source) is FileRole.SETTINGS


def _role(source: FoundSettings) -> FileRole | None:
    """A script's source holds its defaults, which a run may have overridden."""
    return file_role(source.path) if source.path and source.path.suffix != ".py" else None
