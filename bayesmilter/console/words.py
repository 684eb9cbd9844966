"""Words as the pages show them: each with its bar, and who taught it."""

from collections.abc import Sequence
from typing import NamedTuple

from bayesmilter.console.state import state
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.model.teachers import Teaching

_LEAST_SCALE = 3.0  # so that weak words look weak


class WordRow(NamedTuple):
    word: str
    weight: float
    bar: float  # its length, as a share of the longest possible
    label: int  # that it leans to
    taught: dict[int, Teaching]


def word_rows(words: Sequence[tuple[str, float, int]]) -> list[WordRow]:
    """From each word, its weight and its token. The most like spam come first."""
    if not words:
        return []
    with state().lock:
        teachings = state().teachers.of([token for _, _, token in words])
    scale = max(_LEAST_SCALE, *(abs(weight) for _, weight, _ in words))
    rows = [
        WordRow(word, weight, abs(weight) / scale, SPAM if weight > 0 else HAM, taught)
        for (word, weight, _), taught in zip(words, teachings, strict=True)
    ]
    return sorted(rows, key=lambda row: -row.weight)
