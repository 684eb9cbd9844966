"""Naive Bayes as textbooks give it, on the words that lean furthest either way."""

import math

import numpy as np
from numpy.typing import NDArray

from bayesmilter.bayes.counts import Rows
from bayesmilter.bayes.method import Clues, Method, Sums, Totals
from bayesmilter.lesson import HAM, SPAM, Lesson
from bayesmilter.message.tokens import Places
from bayesmilter.message.words import Hashes

_MESSAGES = 2  # TfIdf's third column: how many messages hold the token
_MOST_REPEATS = 255


class _Textbook(Method):
    def clues(self, weighed: Rows, hashes: Hashes, places: Places | None, totals: Totals) -> Clues:
        known = np.flatnonzero(weighed.any(axis=1))
        if not len(known):
            return Clues([], [])
        weights = self._weights(weighed[known], totals)
        chosen = np.argsort(-abs(weights), kind="stable")[: self.words]
        return Clues(known[chosen].tolist(), weights[chosen].tolist())

    def token_weights(self, rows: Rows, hashes: Hashes, totals: Totals) -> list[float]:
        is_known = rows.any(axis=1)
        weights = self._weights(rows, totals) if is_known.any() else 0.0
        return list(np.where(is_known, weights, 0.0).tolist())

    def _weights(self, rows: Rows, totals: Totals) -> NDArray[np.float64]:
        with np.errstate(divide="ignore", invalid="ignore"):
            likelihoods = np.log(self.likelihoods(rows, totals))
        weights: NDArray[np.float64] = likelihoods[:, SPAM] - likelihoods[:, HAM]
        return weights

    def likelihoods(self, rows: Rows, totals: Totals) -> NDArray[np.float64]:
        """P(word | class), a row for each word."""
        raise NotImplementedError

    def prior(self, totals: Totals) -> float:
        return math.log(max(totals.messages[SPAM], 1) / max(totals.messages[HAM], 1))


class Laplace(_Textbook):
    """(messages with the word + 1) / (messages + words scored), in each class."""

    def __init__(self, words: int, smoothing: float = 1) -> None:
        super().__init__(words)
        self._smoothing = smoothing

    def likelihoods(self, rows: Rows, totals: Totals) -> NDArray[np.float64]:
        scored = min(len(rows), self.words)
        messages = np.array(totals.messages, np.float64)
        return (rows + self._smoothing) / (messages + self._smoothing * scored)


class TfIdf(_Textbook):
    """(the word's sum of tf * idf + 1) / (the class's sum + vocabulary), idf = ln(N / (df + 1))."""

    columns = 3

    def likelihoods(self, rows: Rows, totals: Totals) -> NDArray[np.float64]:
        log_messages = math.log(sum(totals.messages))
        idf = log_messages - np.log1p(rows[:, _MESSAGES])
        occurrences, discounted, vocabulary = totals.sums[:2], totals.sums[2:4], totals.sums[4]
        class_sums = np.maximum(log_messages * occurrences - discounted, 0)
        word_sums = np.maximum(rows[:, :2] * idf[:, None], 0)
        likelihoods: NDArray[np.float64] = (word_sums + 1) / (class_sums + vocabulary)
        return likelihoods

    def contribution(self, lesson: Lesson, weight: int) -> Rows:
        rows = super().contribution(lesson, weight)
        rows[:, lesson.label] *= np.minimum(lesson.repeats, _MOST_REPEATS)
        rows[:, _MESSAGES] = weight
        return rows

    def sums(self, rows: Rows) -> Sums:
        """The sum of tf * idf, split into the terms that do and do not change with N."""
        occurrences = rows[:, :2]
        discounted = (occurrences * np.log1p(rows[:, _MESSAGES])[:, None]).sum(axis=0)
        return np.array(
            [*occurrences.sum(axis=0), *discounted, np.count_nonzero(rows[:, _MESSAGES])]
        )
