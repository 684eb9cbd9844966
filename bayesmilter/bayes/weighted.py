"""The default method: lessons count by how nearly wrong the filter was about them.

docs/method.md explains each rule. Every constant here was chosen on several corpora at once.
"""

import math
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bayesmilter.background.lessons import is_background
from bayesmilter.bayes.counts import Rows
from bayesmilter.bayes.method import DEFAULT_LOG_ODDS, Clues, Method, Totals
from bayesmilter.lesson import HAM, SPAM, Lesson
from bayesmilter.message import fields
from bayesmilter.message.tokens import FIELD_BASE, REGION_SHIFT, WORD_BASE, Places, field_base
from bayesmilter.message.words import Hashes

UNIT = 64  # counts are whole numbers, so that forgetting is exact; this many make one lesson

_REGIONS = field_base(len(fields.FIELDS)) >> REGION_SHIFT
_REGION_SHIFT = np.array(REGION_SHIFT, np.uint32)


def _by_region(usual: float, **by_field: float) -> NDArray[np.float64]:
    values = np.full(_REGIONS, usual, np.float64)
    for name, value in by_field.items():
        values[field_base(fields.FIELDS.index(name.strip("_"))) >> REGION_SHIFT] = value
    return values


_SMOOTHING = UNIT * _by_region(
    0.18, subject=0.39, markup=0.23, count=2, from_=0.12, id=0.12, route=0.12
)
_SMOOTHING[: FIELD_BASE >> REGION_SHIFT] = 0.4 * UNIT
# Pairs are many and rare, so chance makes some look telling. They need more evidence.
_SMOOTHING[: WORD_BASE >> REGION_SHIFT] = 0.6 * UNIT
# How many of those ranked a field may supply, so that one program's habits cannot decide alone.
_QUOTAS = _by_region(
    2, form=6, layout=3, subject=3, markup=8, link=1, count=1, route=4, to=0
).tolist()
_FIRST_CLAIMED = field_base(fields.VIA)

# The strongest words tend to repeat one another, so the choice is spread, and wider in a long text.
_LEAST_STRIDE, _MOST_STRIDE = 4, 7
_TOKENS_FOR_A_WIDER_STRIDE = 125
_NUDGE = 1e-12

# Spammers pad their pitch with innocent text. So where the spam words are strong, a ham word counts
# for less if it first occurs after them, or very long before.
_PITCH_WORDS = 9
_PLACES_AFTER, _PLACES_BEFORE = 20, 2000  # two to a word
# Five spam words are strong from a sum between these, by how near the site's ham comes to it.
_WEAKEST_PITCH, _STRONG_PITCH = 4.0, 7.0
_PITCH_OVER_WORST_HAM = 9.6
_PITCH_RAMP = 3.0  # this much stronger still, and the discount is whole
_SHARE_OF_PADDING = 0.4

_WANTED_MARGINS = (5.0, 4.0)  # by label
_WANTED_OF_THE_BACKGROUND = 7.0  # as a few letters stand for much mail
_SOFTNESS = 2.0
_LEAST_SURPRISE = 0.25
_STEP = 0.6 * UNIT
_TYPICAL_TOKENS = 300
_HEAVIEST_LESSON = 3.5 * UNIT

_USUAL_IMBALANCE = 4


class Weighted(Method):
    depends_on_order = True

    def __init__(self, words: int) -> None:
        super().__init__(words)
        self._spam_words = words // 2
        self._ham_words = words - self._spam_words
        self._scale = words / 10

    def weigh(self, rows: Rows, hashes: Hashes) -> NDArray[np.float64]:
        ham = _SMOOTHING.take(hashes >> _REGION_SHIFT)
        spam: NDArray[np.float64] = ham + rows[:, SPAM]
        ham += rows[:, HAM]
        spam /= ham
        np.maximum(spam, hashes >= _FIRST_CLAIMED, out=spam)  # a forged route must gain nothing
        return np.log(spam, out=spam)

    def clues(
        self, weighed: NDArray[np.float64], hashes: Hashes, places: Places | None, totals: Totals
    ) -> Clues:
        weight_at, hash_at = weighed.data, hashes.data
        stride = min(
            max(3 + len(hashes) // _TOKENS_FOR_A_WIDER_STRIDE, _LEAST_STRIDE), _MOST_STRIDE
        )
        passed_over = stride > _LEAST_STRIDE  # in a long text the best ham word is often a stray
        stride = min(stride, math.ceil(5 * stride / self._ham_words))
        # Of equally strong words the earliest goes first.
        order = (weighed if places is None else weighed - places * _NUDGE).argsort().data
        spam = _strongest(order[::-1], hash_at, (self._spam_words - 1) * stride + 1)
        chosen = [i for i in spam[::stride] if weight_at[i] > 0]
        weights: list[float] = [weight_at[i] for i in chosen]
        strong = min(max(totals.worst_ham + _PITCH_OVER_WORST_HAM, _WEAKEST_PITCH), _STRONG_PITCH)
        if places is not None and (excess := sum(weights) / self._scale - strong) > 0:
            share = 1 - min(excess / _PITCH_RAMP, 1) * (1 - _SHARE_OF_PADDING)
            weighed = _with_padding_discounted(weighed, hashes, places, spam, share)
            weight_at, order = weighed.data, weighed.argsort().data
        ham = _strongest(order, hash_at, (self._ham_words - 1) * stride + 1 + passed_over)
        ham = [i for i in ham[passed_over::stride] if weight_at[i] < 0]
        return Clues(chosen + ham, weights + [weight_at[i] for i in ham])

    def token_weights(self, rows: Rows, hashes: Hashes, totals: Totals) -> list[float]:
        return list(self.weigh(rows, hashes).tolist())

    def prior(self, totals: Totals) -> float:
        return totals.calibrated_prior

    def weight(self, lesson: Lesson, margin: float, so_far: int) -> int:
        margin /= self._scale
        wanted = _WANTED_MARGINS[lesson.label == SPAM]
        if is_background(lesson):
            wanted = _WANTED_OF_THE_BACKGROUND
        if so_far and margin > wanted:
            return 0
        surprise = 1 / (1 + math.exp(min((margin - wanted) / _SOFTNESS, 50)))
        if surprise < _LEAST_SURPRISE:
            return 0
        # A long message, such as a dictionary, spreads its weight thinner.
        brevity = _TYPICAL_TOKENS / (len(lesson.hashes) + 10)
        heaviest = round(_HEAVIEST_LESSON * min(brevity, 1))
        return min(max(round(_STEP * surprise * math.sqrt(brevity)), 1), heaviest - so_far)

    def calibrate(self, held_back_ham: Sequence[float], totals: Totals) -> None:
        """Set the prior so that about one ham in a thousand passes the default odds.

        That is too rare to count, so it is extrapolated from the worst 5% of ham. The very worst
        1% is left out, as it holds whatever was mislabelled.
        """
        held, messages = len(held_back_ham), totals.messages
        if not held:
            totals.calibrated_prior = -3 * DEFAULT_LOG_ODDS * self._scale
            return
        worst = sorted(held_back_ham, reverse=True)[held // 100 : held // 20 + 3]
        totals.worst_ham = sum(worst) / len(worst) / self._scale
        threshold = max(
            # Early scores are those of a model that knew less, which matters most in a small one.
            0.85 * totals.worst_ham + 3.7 - 7 / math.sqrt(max(held, 34)),
            # A little ham does not show all the kinds that there are,
            12 / math.sqrt(max(messages[HAM], 10)),
            # and however much there is, a message needs evidence against it.
            0.5,
        )
        imbalance = messages[SPAM] / messages[HAM] / _USUAL_IMBALANCE
        threshold += 1.4 * math.log(max(imbalance, 1))
        totals.calibrated_prior = DEFAULT_LOG_ODDS - threshold * self._scale


def _strongest(order: memoryview, hash_at: memoryview, wanted: int) -> list[int]:
    """The first of `order` that there is room for."""
    strongest: list[int] = []
    room = _QUOTAS.copy()
    for index in order:
        if (token := hash_at[index]) >= FIELD_BASE:
            if not room[region := token >> REGION_SHIFT]:
                continue
            room[region] -= 1
        strongest.append(index)
        if len(strongest) == wanted:
            break
    return strongest


def _with_padding_discounted(
    weighed: NDArray[np.float64], hashes: Hashes, places: Places, spam: list[int], share: float
) -> NDArray[np.float64]:
    text_end = bisect_left(hashes.data, FIELD_BASE)
    if not text_end:
        return weighed
    place_at, weight_at, at = places.data, weighed.data, places[:text_end]
    pitch = sorted([place_at[i] for i in spam[:_PITCH_WORDS] if i < text_end and weight_at[i] > 0])
    pitch = pitch or [int(at.min())]
    # The outermost ones may be stray words in the padding itself.
    is_padding = at > pitch[-2:][0] + _PLACES_AFTER
    if (start := pitch[:2][-1] - _PLACES_BEFORE) > 0:
        is_padding |= at < start
    weighed = weighed.copy()
    text = weighed[:text_end]
    np.maximum(text, text * np.where(is_padding, share, 1.0), out=text)
    return weighed
