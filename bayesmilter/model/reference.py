"""A small model of other people's lessons, for trying one person's votes on. No I/O."""

import random
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from statistics import mean

from bayesmilter.bayes.fitting import fit
from bayesmilter.bayes.weighted import Weighted
from bayesmilter.lesson import HAM, SPAM, Lesson

MOST_LESSONS = 400  # of each label

_MOST_TESTS = 100
_MOST_TRIED = 300
# What others' mail may lose of its margin, as a share of what the person's own mail gains. Wrong
# votes cost others about as much as they gain, and right ones a tenth to a third. Ham gets the
# benefit of the doubt on both sides.
_MOST_LOSS_FOR_GAIN = {SPAM: 0.3, HAM: 0.5}
# Copies of one message inflate the gain, so many different ones may cost only this, whatever it is.
_MANY_MESSAGES = 10
_MOST_LOSS = 4.0


class Reference:
    def __init__(self, taught: list[Lesson], tests: list[Lesson]) -> None:
        self._model = fit(taught, Weighted(words=10))
        self._tests = tests
        self.margins = self._model.margins
        self._test_margins = sorted(self.margins(tests))
        self.plain_margin = self._test_margins[len(tests) // 4]  # three in four of them reach it

    @classmethod
    def of(cls, alike: list[Lesson], opposite: list[Lesson]) -> Reference | None:
        """From lessons with the label of the votes to be tried, and with the other.

        Some of the latter are kept back as tests. None if there are too few for that.
        """
        kept_back = min(len(opposite) // 3, _MOST_TESTS)
        if not kept_back:
            return None
        # A model that has seen far more of the other label contradicts honest votes too.
        taught = alike + opposite[kept_back:][: len(alike)]
        random.Random(0).shuffle(taught)
        return cls(taught, opposite[:kept_back])

    def is_harmed_by(self, shuffled: Iterable[Lesson], label: int) -> bool:
        """Learn half of them, and compare what the rest gain with what the tests lose."""
        doubted = list(islice(shuffled, 2 * _MOST_TRIED))
        # Serials of their own, as the model may hold the same messages under the other label.
        tried = [replace(each, serial=-1 - n) for n, each in enumerate(doubted[::2])]
        rest = doubted[1::2][:_MOST_TESTS]
        before = mean(self.margins(rest))
        for lesson in tried:
            self._model.learn([lesson])
        gain = mean(self.margins(rest)) - before
        loss = mean(self._test_margins) - mean(self.margins(self._tests))
        distinct = sum(self._model.weights[lesson.serial] > 0 for lesson in tried)
        for lesson in tried:
            self._model.unlearn(lesson)
        is_large = distinct >= _MANY_MESSAGES and loss > _MOST_LOSS
        return is_large or loss > _MOST_LOSS_FOR_GAIN[label] * gain
