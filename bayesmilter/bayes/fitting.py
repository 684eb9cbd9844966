"""Build a model afresh from stored lessons, so that the order of teaching does not matter."""

import heapq
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice
from operator import itemgetter

from bayesmilter.background.lessons import is_background
from bayesmilter.bayes.marks import marks_in, unfounded_in
from bayesmilter.bayes.method import Method
from bayesmilter.bayes.model import AT_ONCE, Model
from bayesmilter.lesson import HAM, SPAM, Lesson
from bayesmilter.message.tokens import FIRST_OF_VERSION_2


def fit(lessons: Sequence[Lesson], method: Method, background: Sequence[Lesson] = ()) -> Model:
    """`lessons` must have labels, and be in an order that has nothing to do with them.

    They may be read from disk as they are asked for, so only a few are held at once.
    """
    model = Model(method)
    totals = model.totals
    if _are_mostly_old(lessons):
        totals.ignored_from = FIRST_OF_VERSION_2
    if method.depends_on_order:
        totals.marks, totals.unfounded = marks_in(lessons), unfounded_in(background, lessons)
    scores = array("d"), array("d")  # by label, as they were before each lesson was learned
    relied_on = []
    places = count()
    for lesson, margin in _learn(model, _spread(lessons, len(lessons), background)):
        if not is_background(lesson):
            scores[lesson.label == SPAM].append(margin if lesson.label == SPAM else -margin)
            relied_on += [next(places)] * bool(model.weights[lesson.serial])

    # The first third was scored by a model that knew too little to stand for the last.
    later = [own[len(own) // 3 :] for own in scores]
    method.calibrate(later[HAM], totals)
    if method.depends_on_order:
        for label in (HAM, SPAM):
            totals.note_trials(label, later[label][len(later[label]) // 2 :])
        again = map(lessons.__getitem__, relied_on)
        for _ in _learn(model, _spread(again, len(relied_on), background)):
            pass
    model.hammy_spam = 0
    return model


def _are_mostly_old(lessons: Sequence[Lesson]) -> bool:
    """A kind of token that only the newer lessons have would stand for their label."""
    lead_of_new = [0, 0]
    for lesson in lessons:
        lead_of_new[lesson.label == SPAM] += 1 if lesson.tokens_version > 1 else -1
    return min(lead_of_new) < 0


def _spread(lessons: Iterable[Lesson], length: int, others: Sequence[Lesson]) -> Iterator[Lesson]:
    """`others`, evenly among `lessons`."""

    def placed(some: Iterable[Lesson], total: int) -> Iterator[tuple[float, Lesson]]:
        return ((number / total, lesson) for number, lesson in enumerate(some, 1))

    merged = heapq.merge(placed(lessons, length), placed(others, len(others)), key=itemgetter(0))
    return map(itemgetter(1), merged)


def _learn(model: Model, lessons: Iterator[Lesson]) -> Iterator[tuple[Lesson, float]]:
    """Each with its margin. The groups grow with the model, so that none changes it much."""
    done = 0
    while group := list(islice(lessons, min(1 + done // AT_ONCE, AT_ONCE))):
        yield from zip(group, model.learn(group), strict=True)
        done += len(group)
