"""The counts, and the weight that each lesson has in them. Not safe to share between threads."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmilter.background.lessons import is_background
from bayesmilter.bayes.counts import Counts, Rows
from bayesmilter.bayes.method import Clues, Method, Totals
from bayesmilter.bayes.textbook import Laplace, TfIdf
from bayesmilter.bayes.weighted import Weighted
from bayesmilter.lesson import SPAM, Lesson
from bayesmilter.message.tokens import Tokens
from bayesmilter.message.words import Hashes

AT_ONCE = 32  # messages to look up together; more gain nothing

_FREE_CONTRADICTIONS = 2  # one person's lessons against the model that count before a review

METHODS: dict[str, type[Method]] = {"weighted": Weighted, "laplace": Laplace, "tfidf": TfIdf}


class Model:
    def __init__(self, method: Method) -> None:
        self.method = method
        self.counts = Counts.empty(method.columns)
        self.weights: dict[int, int] = {}  # by lesson serial; 0 for a lesson that surprised nobody
        self.hammy_spam = 0  # spam lessons that leaned to ham, and so may now condemn ham
        self.contradictions: Counter[tuple[str, int]] = Counter()  # by person and label
        no_sums = method.sums(np.zeros((0, method.columns), np.int32))
        self.totals = Totals([0, 0], no_sums)
        method.calibrate([], self.totals)

    @property
    def prior(self) -> float:
        return self.method.prior(self.totals)

    def clues(self, messages: Sequence[Tokens | Lesson]) -> list[Clues]:
        hashes = np.concatenate([message.hashes for message in messages])
        weighed = self.method.weigh(self.counts.rows(hashes), hashes)
        clues = []
        end = 0
        for message in messages:
            start, end = end, end + len(message.hashes)
            own = weighed[start:end]
            if isinstance(message, Tokens) and message.further_words:
                clues.append(self._worse_reading(own, message))
            else:
                clues.append(self.method.clues(own, message.hashes, message.places, self.totals))
        return clues

    def token_weights(self, hashes: Hashes) -> list[float]:
        """What each would add to a score, if it were among the deciding ones."""
        return self.method.token_weights(self.counts.rows(hashes), hashes, self.totals)

    def _worse_reading(self, weighed: NDArray[Any], tokens: Tokens) -> Clues:
        """With the further text or without. So it can hold a pitch, but cannot excuse one."""
        plain = tokens.without_further_text()
        indexes, weights = self.method.clues(
            weighed.take(plain, axis=0), tokens.hashes[plain], tokens.places[plain], self.totals
        )
        whole = self.method.clues(weighed, tokens.hashes, tokens.places, self.totals)
        without = Clues(plain[indexes].tolist(), weights)
        return whole if sum(whole.weights) > sum(weights) else without

    def margins(self, lessons: Iterable[Lesson]) -> list[float]:
        """How far each lesson's clues lean towards its label."""
        margins = []
        waiting = iter(lessons)
        while group := list(islice(waiting, AT_ONCE)):
            for lesson, clues in zip(group, self.clues(group), strict=True):
                margins.append(sum(clues.weights) * (1 if lesson.label == SPAM else -1))
        return margins

    def screen(self, lessons: Sequence[Lesson]) -> None:
        """Note who contradicts the model, in lessons that came together and are to be admitted."""
        taught = [each for each in lessons if each.sole_teacher and not self._must_wait(each)]
        for lesson, margin in zip(taught, self.margins(taught), strict=True):
            if margin < 0:
                self.contradictions[lesson.sole_teacher, lesson.label == SPAM] += 1

    def admit(self, lesson: Lesson) -> None:
        """Learn a lesson that has come since the refit, unless it may be part of a burst.

        Once a person has contradicted the model a few times, their lessons for that label wait for
        the next refit, which checks them against everyone else's.
        """
        if self._must_wait(lesson):
            self.enter(lesson)
        else:
            [margin] = self.learn([lesson])
            if self.method.depends_on_order:
                is_spam = lesson.label == SPAM
                self.totals.note_trials(is_spam, [margin if is_spam else -margin])

    def _must_wait(self, lesson: Lesson) -> bool:
        return self.contradictions[lesson.sole_teacher, lesson.label == SPAM] > _FREE_CONTRADICTIONS

    @property
    def is_deferring(self) -> bool:
        return max(self.contradictions.values(), default=0) > _FREE_CONTRADICTIONS

    def learn(self, lessons: Sequence[Lesson]) -> list[float]:
        """Count lessons, or rehearse counted ones. Returns the margins that they had before.

        One that surprises nobody at the start is not looked at again, so pass only a few at once.
        """
        margins = self._margins_if_used(lessons)
        has_changed = False
        for lesson, margin in zip(lessons, margins, strict=True):
            self.enter(lesson)
            self.hammy_spam += lesson.label == SPAM and margin < 0
            if self.method.weight(lesson, margin, 0):
                self._drill(lesson, self._margins_if_used([lesson])[0] if has_changed else margin)
                has_changed = True
        return margins

    def enter(self, lesson: Lesson) -> None:
        """Count it as a message, with no weight yet."""
        if lesson.serial not in self.weights:
            self.weights[lesson.serial] = 0
            self.totals.messages[lesson.label == SPAM] += not is_background(lesson)

    def _margins_if_used(self, lessons: Sequence[Lesson]) -> list[float]:
        return self.margins(lessons) if self.method.depends_on_order else [0.0] * len(lessons)

    def _drill(self, lesson: Lesson, margin: float) -> None:
        """Add weight to a lesson until the method wants no more."""
        added = 0
        while weight := self.method.weight(lesson, margin, added):
            self._count(lesson, weight)
            added += weight
            [margin] = self._margins_if_used([lesson])
        self.weights[lesson.serial] += added

    def unlearn(self, lesson: Lesson) -> None:
        if lesson.serial in self.weights:
            self.totals.messages[lesson.label == SPAM] -= 1
            self._count(lesson, -self.weights.pop(lesson.serial))

    def contribution(self, lesson: Lesson, weight: int) -> tuple[Hashes, Rows]:
        hashes, rows = lesson.hashes, self.method.contribution(lesson, weight)
        if self.totals.ignored_from:
            end = hashes.searchsorted(self.totals.ignored_from)
            hashes, rows = hashes[:end], rows[:end]
        for ignored in (self.totals.marks, *[self.totals.unfounded] * is_background(lesson)):
            if len(ignored):
                is_kept = ignored.take(ignored[:-1].searchsorted(hashes)) != hashes
                hashes, rows = hashes[is_kept], rows[is_kept]
        return hashes, rows

    def _count(self, lesson: Lesson, weight: int) -> None:
        hashes, change = self.contribution(lesson, weight)
        if len(self.totals.sums):
            before = self.counts.rows(hashes)
            self.totals.sums += self.method.sums(before + change) - self.method.sums(before)
        self.counts.add(hashes, change)
