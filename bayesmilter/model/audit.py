"""Check that the totals and the counts are exactly what the stored lessons add up to."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from bayesmilter.background.lessons import background
from bayesmilter.bayes.counts import Counts
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.model.local_copy import LocalCopy
from bayesmilter.model.records import stored_size


def discrepancies(copy: LocalCopy) -> Iterator[str]:
    model, lessons = copy.with_lessons()
    labels = [lesson.label for lesson in lessons.values()]
    totals = (labels.count(HAM), labels.count(SPAM)), sum(map(stored_size, lessons.values()))
    if (copy.head.messages, copy.head.lesson_bytes) != totals:
        yield "the totals do not agree with the lessons; run `bayesmilter rebuild --accept-loss`"
    expected = Counts.empty(model.method.columns)
    for lesson in chain(lessons.values(), background()):
        if weight := model.weights.get(lesson.serial):
            expected.add(*model.contribution(lesson, weight))
    if not all(map(np.array_equal, expected.export(), model.counts.export(), strict=True)):
        yield "the counts do not agree with the lessons; run `bayesmilter rebuild`"
