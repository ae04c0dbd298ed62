"""A scheduler's warnings: each is given once, and they can wait for a trainer's facts."""

from lrkit.errors import warn


class Warnings:
    """Gives each warning once.

    Attributes:
        are_deferred: Whether they wait for `flush`.
    """

    def __init__(self) -> None:
        self.are_deferred = False
        self._topics: set[str] = set()
        self._waiting: dict[str, str] = {}

    def once(self, topic: str, text: str | None = None) -> None:
        """Warn, unless there was a warning on this topic. With no text, the topic is the text."""
        if topic in self._topics:
            return
        if self.are_deferred:
            self._waiting.setdefault(topic, text or topic)
            return
        warn(str(text or topic))  # it may be raised as an error, and is then due again
        self._topics.add(topic)

    def skip(self, topic: str) -> None:
        """Give no warning on this topic."""
        self._topics.add(topic)

    def defer(self) -> None:
        self.are_deferred = True

    def flush(self) -> None:
        """Give the warnings that have waited, and later ones at once."""
        waiting, self._waiting, self.are_deferred = self._waiting, {}, False
        for topic, text in waiting.items():
            self.once(topic, text)
