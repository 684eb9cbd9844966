"""Find the tokens that tell how the lessons were collected, and not what spam is. No I/O.

A gateway's banner, an old filter's tag or a reporter's signature is on nearly all of the spam that
was taught and on none of the older ham. Counted, it would junk all new mail, or catch none.
"""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from bayesmilter.lesson import HAM, SPAM, Lesson
from bayesmilter.message import fields
from bayesmilter.message.tokens import FIELD_BASE, REGION_SHIFT, field_base
from bayesmilter.message.words import Hashes

_SAMPLE = 300  # of each label
_LEAST_LESSONS = 20
_LEAST_IN_SPAM = 0.8
_MOST_IN_HAM = 0.05
# Where the rest of the spam is short, or is noise, what it shares is its pitch. So a campaign that
# floods Junk cannot have its own words ignored.
_LEAST_OTHER_TOKENS = 40
_LEAST_TELLING_TOKENS = 5  # in a message: those that recur in spam, and far less in ham
# Spam often agrees in how it is built. That is a mark only beside one in its words.
_BUILD = [
    field_base(field) >> REGION_SHIFT
    for field in (fields.FORM, fields.LAYOUT, fields.MARKUP, fields.COUNT, fields.SHAPE)
]


def marks_in(lessons: Sequence[Lesson]) -> Hashes:
    """`lessons` must be in an order that has nothing to do with them."""
    ham, spam = _sample(lessons, HAM), _sample(lessons, SPAM)
    if min(len(ham), len(spam)) < _LEAST_LESSONS:
        return np.empty(0, np.uint32)
    tokens, in_spam = np.unique(np.concatenate(spam), return_counts=True)
    all_ham = np.sort(np.concatenate(ham))
    ham_share = (all_ham.searchsorted(tokens, "right") - all_ham.searchsorted(tokens)) / len(ham)
    spam_share = in_spam / len(spam)
    is_common = spam_share >= _LEAST_IN_SPAM
    is_telling = ~is_common & (in_spam > 2) & (spam_share > 3 * ham_share + 1 / len(ham))
    marks: Hashes = tokens[is_common & (ham_share <= _MOST_IN_HAM)]
    is_marked = (
        np.median(list(map(len, spam))) - is_common.sum() >= _LEAST_OTHER_TOKENS
        and spam_share[is_telling].sum() >= _LEAST_TELLING_TOKENS
        and not np.isin(marks >> REGION_SHIFT, _BUILD).all()
    )
    return marks if is_marked else marks[:0]


def unfounded_in(background: Sequence[Lesson], lessons: Sequence[Lesson]) -> Hashes:
    """The background's made-up headers and markup, where the site's spam has nothing to answer.

    Counted, they would excuse whichever spam first came with them.
    """
    if not background:
        return np.empty(0, np.uint32)
    own, spams = (
        np.concatenate([hashes[hashes.searchsorted(FIELD_BASE) :] for hashes in sample])
        for sample in (_sample(background, HAM), _sample(lessons, SPAM))
    )
    return np.setdiff1d(own, spams)


def _sample(lessons: Sequence[Lesson], label: int) -> list[Hashes]:
    found = (lesson.hashes for lesson in lessons if lesson.label == label)
    return list(islice(found, _SAMPLE))
