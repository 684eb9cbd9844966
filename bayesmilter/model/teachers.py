"""Who taught a token: the lessons that hold it and that the counts rely on, by their voters."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesmilter.background.lessons import background, is_background
from bayesmilter.bayes.model import Model
from bayesmilter.lesson import HAM, SPAM, Lesson
from bayesmilter.model.head import Head
from bayesmilter.model.local_copy import LocalCopy
from bayesmilter.model.reading import JournalGapError, Lessons, catch_up
from bayesmilter.model.records import decode_lesson


class Teaching(NamedTuple):
    """Of one token under one label."""

    lessons: int
    people: Counter[str]  # how many of them each voted for; the site's own votes are under ""
    built_in: int  # how many of them are the background's


class Teachers:
    """Keeps only the lessons that count, which are a fraction of all, and follows the journal."""

    def __init__(self, copy: LocalCopy) -> None:
        self._copy = copy
        self._head = Head()
        self._lessons: Lessons = {}

    def of(self, tokens: Sequence[int]) -> list[dict[int, Teaching]]:
        """For each token, by label."""
        model = self._copy.refresh()
        self._follow(model)
        lessons = [
            each for each in (*self._lessons.values(), *background()) if _counts(model, each)
        ]
        hashes = [model.contribution(lesson, 1)[0] for lesson in lessons]
        ends = np.cumsum(list(map(len, hashes)))
        together = np.concatenate([*hashes, np.empty(0, np.uint32)])
        holders = (
            [lessons[at] for at in ends.searchsorted((together == token).nonzero()[0], "right")]
            for token in tokens
        )
        return [{label: _teaching(own, label) for label in (SPAM, HAM)} for own in holders]

    def _follow(self, model: Model) -> None:
        store, known = self._copy.store, self._head
        try:
            if self._copy.head.lineage != known.lineage:
                raise JournalGapError
            self._head = catch_up(store, self._lessons, known)
        except JournalGapError:
            stored = (decode_lesson(*each) for each in store.scan_lessons())
            self._lessons = {each.identity: each for each in stored if _counts(model, each)}
            self._head = self._copy.head


def _counts(model: Model, lesson: Lesson) -> bool:
    return bool(model.weights.get(lesson.serial))


def _teaching(lessons: list[Lesson], label: int) -> Teaching:
    own = [lesson for lesson in lessons if lesson.label == label]
    people = Counter(vote.person for lesson in own for vote in lesson.backing)
    return Teaching(len(own), people, sum(map(is_background, own)))
