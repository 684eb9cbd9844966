"""Count and log the votes that the daemon casts."""

import logging
from collections import Counter

from bayesmilter.lesson import LABEL_NAMES, SPAM, Lesson
from bayesmilter.meters import Meters

log = logging.getLogger(__name__)


def log_votes(meters: Meters, cast: list[tuple[Lesson, str]]) -> None:
    """A `Learner`'s observer. Votes that are alike share a line."""
    lines: Counter[str] = Counter()
    for lesson, outcome in cast:
        [vote] = lesson.votes
        name = "nothing" if vote.label is None else LABEL_NAMES[vote.label]
        lines[f"{outcome} as={name} source={vote.source!r} user={vote.person!r}"] += 1
        if vote.label is not None:
            wrong_verdicts = ("ham", "unsure") if vote.label == SPAM else ("spam",)
            meters.add("lessons", name)
            meters.add("corrections", name, amount=lesson.delivered_as in wrong_verdicts)
    for line, count in lines.items():
        log.info("%d %s", count, line)
