"""What a scoring method has to provide.

A method turns a message's counts into its deciding words, and says how much a lesson counts. It
keeps no state: the counts and totals are the model's. A lesson's margin is the sum of its deciding
words' weights, signed so that it is positive when they agree with its label.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesmilter.bayes.counts import Rows
from bayesmilter.lesson import SPAM, Lesson
from bayesmilter.message.tokens import Places
from bayesmilter.message.words import Hashes

Sums = NDArray[np.float64]

DEFAULT_LOG_ODDS = math.log(9)


class Clues(NamedTuple):
    """The deciding tokens. A weight is the log of a likelihood ratio, positive towards spam."""

    indexes: list[int]
    weights: list[float]


def _no_tokens() -> Hashes:
    return np.empty(0, np.uint32)


@dataclass
class Totals:
    messages: list[int]  # by label
    sums: Sums  # `Method.sums` over all tokens
    calibrated_prior: float = 0
    worst_ham: float = 0  # what the words of the most spam-like ham add up to
    # These tokens are never counted. `fitting.py` finds them.
    marks: Hashes = field(default_factory=_no_tokens)
    ignored_from: int = 0  # and all from this one up, unless it is 0
    unfounded: Hashes = field(default_factory=_no_tokens)  # these are not, in the background
    # By label: recent lessons that were judged before they were learned, and those misjudged.
    trials: list[int] = field(default_factory=lambda: [0, 0])
    failures: list[int] = field(default_factory=lambda: [0, 0])

    def note_trials(self, label: int, scores: Sequence[float]) -> None:
        """`scores` are the summed clues."""
        required = DEFAULT_LOG_ODDS - self.calibrated_prior
        self.trials[label] += len(scores)
        self.failures[label] += sum((score > required) != (label == SPAM) for score in scores)


class Method(ABC):
    columns = 2  # of counts for each token; the first two are ham and spam
    depends_on_order = False  # if so, a refit rehearses the lessons that count

    def __init__(self, words: int) -> None:
        self.words = words

    def weigh(self, rows: Rows, hashes: Hashes) -> NDArray[Any]:
        """What can be worked out for each token alone, and so for many messages at once."""
        return rows

    @abstractmethod
    def clues(
        self, weighed: NDArray[Any], hashes: Hashes, places: Places | None, totals: Totals
    ) -> Clues:
        """`places` is None for a stored lesson, which does not keep its word order."""

    @abstractmethod
    def token_weights(self, rows: Rows, hashes: Hashes, totals: Totals) -> list[float]: ...

    @abstractmethod
    def prior(self, totals: Totals) -> float:
        """The log odds before any word is seen."""

    def weight(self, lesson: Lesson, margin: float, so_far: int) -> int:
        """How much more a lesson should count, given how far its clues lean the right way."""
        return 0 if so_far else 1

    def contribution(self, lesson: Lesson, weight: int) -> Rows:
        rows = np.zeros((len(lesson.hashes), self.columns), np.int32)
        rows[:, lesson.label] = weight
        return rows

    def sums(self, rows: Rows) -> Sums:
        """Whatever the method needs added up over the whole vocabulary."""
        return np.zeros(0)

    def calibrate(self, held_back_ham: Sequence[float], totals: Totals) -> None:  # noqa: B027
        """Set the prior, from the summed clues that ham had before it was learned."""
