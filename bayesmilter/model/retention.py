"""Which lessons a full store keeps. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmilter.lesson import Basis, Lesson, Vote
from bayesmilter.model.records import stored_size

# Past this many of a label, a person's statements rank as bulk, or one move could fill the store.
_MOST_STATED = 2000

KEPT_SHARE = 0.8  # of the cap, after pruning

_FACTS = np.dtype(
    [
        ("time", "u4"),
        ("serial", "i8"),
        ("person", "u4"),
        ("label", "u1"),
        ("is_stated", "?"),
        ("is_held", "?"),
        ("counts", "?"),
        ("size", "u4"),
    ]
)
_NO_LABEL = 2


def beyond(allowance: float, lessons: Iterable[Lesson], weights: Mapping[int, int]) -> list[int]:
    """The places, among these lessons, of those for which so many bytes have no room.

    Spam and ham take turns, so that a flood of one cannot push out the other. Within a label, what
    people stated comes before what was loaded or inferred. Then the newer comes first, with age
    counted among the same person's lessons, so that everyone keeps a share. One that the counts
    rely on ages at half the pace. Lessons that only held votes speak for come last of all.
    """
    people: dict[str, int] = defaultdict(count().__next__)

    def facts_of(lesson: Lesson) -> tuple[int, ...]:
        votes, best = lesson.current_votes, best_vote(lesson)
        return (
            best.time,
            lesson.serial,
            people[best.person],
            _NO_LABEL if lesson.label is None else lesson.label,
            best.basis is Basis.STATED,
            bool(votes) and all(vote.is_held for vote in votes),
            bool(weights.get(lesson.serial)),
            stored_size(lesson),
        )

    facts = np.fromiter(map(facts_of, lessons), _FACTS)
    [voted] = np.nonzero(~facts["is_held"])
    voted = voted[np.lexsort((facts["serial"][voted], facts["time"][voted]))[::-1]]
    newest_first = facts[voted]
    own = 2 * (3 * newest_first["person"].astype(np.int64) + newest_first["label"])
    is_stated = newest_first["is_stated"]
    is_lesser = ~is_stated | (_numbered_within(own + is_stated) > _MOST_STATED)
    age = _numbered_within(own + is_lesser) / (1 + newest_first["counts"])
    ranked = voted[np.lexsort((age, is_lesser))]
    in_turns = ranked[_numbered_within(facts["label"][ranked]).argsort(kind="stable")]
    order = np.concatenate([in_turns, *np.nonzero(facts["is_held"])])
    return list(order[facts["size"][order].cumsum(dtype=np.int64) > allowance].tolist())


def _numbered_within(groups: NDArray[Any]) -> NDArray[np.intp]:
    """For each item, 1 if it is the first of its group, 2 if it is the second, and so on."""
    order = groups.argsort(kind="stable")
    numbers = np.empty(len(groups), np.intp)
    numbers[order] = np.arange(1, len(groups) + 1) - groups[order].searchsorted(groups[order])
    return numbers


def best_vote(lesson: Lesson) -> Vote:
    """The strongest reason for keeping the lesson."""
    return max(lesson.backing or lesson.votes, key=lambda vote: (vote.basis, vote.time))
