"""Error rates and the area above the ROC curve, as percentages with 95% intervals."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesmilter.evaluation.replay import Result
from bayesmilter.lesson import HAM, SPAM

OTHER_ODDS = (1, 3, 9, 30, 100, 1000)

_Z = 1.96
_WORST = 5
_STRETCHES = 10


class Percent(NamedTuple):
    value: float
    low: float
    high: float

    def text(self, decimals: int = 2) -> str:
        return f"{self.value:.{decimals}f}% ({self.low:.{decimals}f} to {self.high:.{decimals}f})"


class Rates(NamedTuple):
    at: float  # the odds, or the number of messages replayed
    ham_junked: float
    spam_missed: float


class Figures(NamedTuple):
    ham: int
    spam: int
    ham_junked: Percent
    spam_missed: Percent
    unsure: Percent
    one_minus_roca: Percent
    by_odds: list[Rates]
    over_time: list[Rates]
    worst_ham: list[Result]
    worst_spam: list[Result]

    def headline(self) -> dict[str, str]:
        return {
            "ham junked": self.ham_junked.text(),
            "spam missed": self.spam_missed.text(),
            "unsure": self.unsure.text(),
            "(1-ROCA)%": self.one_minus_roca.text(4),
        }


def measure(results: Sequence[Result]) -> Figures:
    """`results` must hold both labels."""
    ham, spam = scores(results, HAM), scores(results, SPAM)
    junked, missed = _mistakes(results)
    return Figures(
        ham=len(ham),
        spam=len(spam),
        ham_junked=_share(len(junked), len(ham)),
        spam_missed=_share(len(missed), len(spam)),
        unsure=_share(sum(result.verdict == "unsure" for result in results), len(results)),
        one_minus_roca=one_minus_roca(ham, spam),
        by_odds=[_rates_at(odds, ham, spam) for odds in OTHER_ODDS],
        over_time=over_time(results),
        worst_ham=sorted(junked, key=lambda result: -result.score)[:_WORST],
        worst_spam=sorted(missed, key=lambda result: result.score)[:_WORST],
    )


def scores(results: Sequence[Result], label: int) -> NDArray[np.float64]:
    return np.sort([result.score for result in results if result.label == label])


def one_minus_roca(ham: NDArray[np.float64], spam: NDArray[np.float64]) -> Percent:
    """How often a ham outranks a spam, from sorted scores. The interval is DeLong's, on logits."""
    per_ham = (spam.searchsorted(ham, "left") + spam.searchsorted(ham, "right")) / (2 * len(spam))
    per_spam = (ham.searchsorted(spam, "left") + ham.searchsorted(spam, "right")) / (2 * len(ham))
    area = float(per_ham.mean())
    if area in (0, 1):
        fewer = min(len(ham), len(spam))
        return _share(round(area * fewer), fewer)
    error = math.sqrt(per_ham.var() / len(ham) + per_spam.var() / len(spam))
    spread = math.exp(min(_Z * error / (area * (1 - area)), 50))
    odds = area / (1 - area)
    return Percent(100 * area, 100 * odds / (odds + spread), 100 * odds / (odds + 1 / spread))


def over_time(results: Sequence[Result], stretches: int = _STRETCHES) -> list[Rates]:
    rates = []
    length = math.ceil(len(results) / stretches)
    for start in range(0, len(results), length):
        stretch = results[start : start + length]
        junked, missed = _mistakes(stretch)
        spam = sum(result.label for result in stretch)
        ham = len(stretch) - spam
        rates.append(
            Rates(
                start + len(stretch),
                100 * len(junked) / max(ham, 1),
                100 * len(missed) / max(spam, 1),
            )
        )
    return rates


def _mistakes(results: Sequence[Result]) -> tuple[list[Result], list[Result]]:
    junked = [result for result in results if result.label == HAM and result.verdict == "spam"]
    missed = [result for result in results if result.label == SPAM and result.verdict != "spam"]
    return junked, missed


def _rates_at(odds: float, ham: NDArray[np.float64], spam: NDArray[np.float64]) -> Rates:
    required = math.log(odds)
    return Rates(odds, 100 * float((ham > required).mean()), 100 * float((spam <= required).mean()))


def _share(count: int, total: int) -> Percent:
    """Wilson's interval, which stays sensible at zero."""
    centre = count + _Z**2 / 2
    spread = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4)
    scale = 100 / (total + _Z**2)
    return Percent(100 * count / total, max(centre - spread, 0) * scale, (centre + spread) * scale)
