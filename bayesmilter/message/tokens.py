"""A message's tokens: hashes of its words, its pairs of neighbouring words and its forms.

A token's top bits are its region, which tells what it is. The text's pairs come first, then the
text's words, then one region for each other field.

NumPy costs more to call than to run on one message, so the functions here take several.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from operator import sub
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from bayesmilter.message import fields, mime, words
from bayesmilter.message.content import content_of
from bayesmilter.message.route import Route
from bayesmilter.message.words import Hashes

TOKENS_VERSION = 2  # a lesson with older tokens gets new ones when its message is seen again

# Each further bit would make the store 4% larger. With these, under one unknown word in 300 is
# mistaken for a known one when the store is full.
_PAIR_BITS, _WORD_BITS, REGION_SHIFT = 28, 27, 23
WORD_BASE = 1 << _PAIR_BITS
FIELD_BASE = WORD_BASE + (1 << _WORD_BITS)

_MAX_LABEL = 60
_FORMS_KEPT = 4096

Places = NDArray[np.uint32]


def field_base(field: int) -> int:
    """The least token of a field other than the text."""
    return FIELD_BASE + (field - 1 << REGION_SHIFT)


FIRST_OF_VERSION_2 = field_base(fields.MARKUP)  # version 1 has no token from here up


def _by_field(text: tuple[int, int], others: list[int]) -> NDArray[np.uint64]:
    """A value for words and one for pairs, side by side, so that both are copied as one."""
    return np.array([text, *zip(others, others, strict=True)], np.uint32).view(np.uint64).ravel()


_OTHER_FIELDS = range(1, len(fields.FIELDS))
_BASES = _by_field((WORD_BASE, 0), [field_base(field) for field in _OTHER_FIELDS])
_DROPPED_BITS = _by_field(
    (32 - _WORD_BITS, 32 - _PAIR_BITS), [32 - REGION_SHIFT for _ in _OTHER_FIELDS]
)
# Constants are arrays, which spares NumPy a conversion in every call.
_MIXER = np.array(0x85EBCA6B, np.uint32)
_PAIR_MIXER = np.array(0xC2B2AE35, np.uint32)
_HALF = np.array(15, np.uint32)


class _Script(NamedTuple):
    """The passages of all the messages that were read together."""

    text: str
    fields: list[int]  # of each passage
    passage_ends: list[int]
    word_starts: NDArray[np.intp]


class Tokens(NamedTuple):
    """`hashes` is sorted and distinct.

    `places` tells where each first occurs: word n has place 2n, the pair that it begins has
    2n + 1, and the forms follow the last word.
    """

    hashes: Hashes
    places: Places
    runs: NDArray[np.bool_]  # for each token a True, then a False for each repeat; then a True
    forms: list[str]
    script: _Script
    first_word: int  # in the script
    word_count: int
    further_words: int  # the last ones; see `Excerpt`
    unlearned_words: int  # the last of those
    occurrences: tuple[Hashes, list[int]]  # the token at each place: of the words, and of the forms

    def as_learned(self) -> tuple[Hashes, NDArray[np.bool_]]:
        """The hashes and the runs that the message would have as a lesson."""
        if not self.unlearned_words:
            return self.hashes, self.runs
        worded, formed = self.occurrences
        hashes, _, runs = _distinct(worded[: -2 * self.unlearned_words], formed)
        return hashes, runs

    def without_further_text(self) -> NDArray[np.intp]:
        """The indexes of the tokens that occur elsewhere."""
        end = 2 * self.word_count
        return ((self.places < end - 2 * self.further_words) | (self.places >= end)).nonzero()[0]

    def labels(self, indexes: list[int]) -> list[str]:
        """What the tokens at these indexes stand for."""
        text, passage_fields, passage_ends, word_starts = self.script
        starts, places = word_starts.data, self.places.data
        labels = []
        for index in indexes:
            word, is_pair = divmod(places[index], 2)
            if word >= self.word_count:
                field = 1 + (self.hashes.data[index] - FIELD_BASE >> REGION_SHIFT)
                label = self.forms[places[index] - 2 * self.word_count]
            else:
                word += self.first_word
                field = passage_fields[bisect_right(passage_ends, starts[word])]
                following = word + 1 + is_pair
                end = starts[following] + 1 if following < len(starts) else None
                label = text[starts[word] + 1 : end].lower()
            label = " ".join(label.split())[:_MAX_LABEL]
            labels.append(f"{fields.FIELDS[field]}:{label}" if field else label)
        return labels


def tokenize(raws: Sequence[bytes]) -> list[Tokens]:
    """Without their routes."""
    return tokens_of(list(map(mime.parse, raws)), [Route()] * len(raws))


def tokens_of(
    mails: list[mime.Mail], routes: Sequence[Route], are_lessons: bool = False
) -> list[Tokens]:
    readings = [
        fields.read(mail, content_of(mail), route, are_lessons)
        for mail, route in zip(mails, routes, strict=True)
    ]
    passages: list[str] = []
    passage_fields: list[int] = []
    for reading in readings:
        passages += reading.passages
        passage_fields += reading.fields
    text = " ".join(["", *passages])
    ends = list(accumulate([len(passage) + 1 for passage in passages]))
    starts, word_hashes = words.split(text)
    script = _Script(text, passage_fields, ends, starts)
    word_ends = starts.searchsorted(ends).tolist()
    worded = _words_and_pairs(word_hashes, passage_fields, word_ends)

    tokens = []
    passages_done = start = 0
    for _, own_passages, forms in readings:
        passages_done += len(own_passages)
        end = word_ends[passages_done - 1]
        formed: list[int] = []
        labels: list[str] = []
        for field, group in forms:
            formed += map(_FORM_TOKENS[field].__getitem__, group)
            labels += group
        occurrences = worded[2 * start : 2 * end], formed
        further = end - word_ends[passages_done - 3], end - word_ends[passages_done - 2]
        distinct = _distinct(*occurrences)
        tokens.append(Tokens(*distinct, labels, script, start, end - start, *further, occurrences))
        start = end
    return tokens


def _distinct(worded: Hashes, forms: list[int]) -> tuple[Hashes, Places, NDArray[np.bool_]]:
    # With the token in the high half and its place in the low half, one sort orders both.
    count = len(worded) + len(forms)
    placed = np.empty(2 * count, "<u4")
    places, hashes = placed[0::2], placed[1::2]
    places[:] = np.arange(count, dtype=np.uint32)
    hashes[: len(worded)] = worded
    hashes[len(worded) :] = forms
    placed.view("<u8").sort()
    hashes = hashes.copy()
    runs = np.empty(count + 1, bool)
    runs[0] = runs[-1] = True
    np.not_equal(hashes[1:], hashes[:-1], runs[1:-1])
    firsts = runs[:-1].nonzero()[0]
    return hashes.take(firsts), places[firsts], runs


def _words_and_pairs(hashes: Hashes, passage_fields: list[int], ends: list[int]) -> Hashes:
    """The token at each place. `ends` counts the words up to the end of each passage."""
    hashes *= _MIXER
    hashes ^= hashes >> _HALF
    pairs = hashes * _PAIR_MIXER
    pairs[:-1] += hashes[1:]
    tokens = np.empty(2 * len(hashes), np.uint32)
    tokens[0::2], tokens[1::2] = hashes, pairs
    tokens *= _MIXER

    field_at = np.array(passage_fields).repeat(list(map(sub, ends, [0, *ends], strict=False)))
    tokens >>= _DROPPED_BITS.take(field_at).view(np.uint32)
    tokens += _BASES.take(field_at).view(np.uint32)
    cells = tokens.data
    for end in filter(None, ends):
        cells[2 * end - 1] = cells[2 * end - 2]  # a passage's last word begins no pair
    return tokens


class _FormTokens(dict[str, int]):
    """Of one field. Most of a message's forms have been met before."""

    def __init__(self, field: int) -> None:
        self._base = field_base(field)

    def __missing__(self, form: str) -> int:
        if len(self) >= _FORMS_KEPT:
            self.clear()
        token = self[form] = self._base + (
            crc32(form.encode("utf-8", "replace")) >> 32 - REGION_SHIFT
        )
        return token


_FORM_TOKENS = list(map(_FormTokens, range(len(fields.FIELDS))))
