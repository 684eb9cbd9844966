"""Each rule of the default method, with values worked out from docs/method.md."""

import math

import numpy as np
import pytest

from bayesmilter.bayes.fitting import fit
from bayesmilter.bayes.method import Totals
from bayesmilter.bayes.model import Model
from bayesmilter.bayes.weighted import UNIT, Weighted
from bayesmilter.demo import mail as demo_mail
from bayesmilter.lesson import HAM, SPAM, Lesson
from bayesmilter.message import fields
from bayesmilter.message.tokens import WORD_BASE, field_base
from bayesmilter.settings import ScoringSettings
from tests import mail
from tests.kit import Site

METHOD = Weighted(words=10)
LOG_9 = math.log(9)
PAIR = 1
WORKED_EXAMPLE = "Hi Anna, click here to claim your free gift card by Friday. Thanks."
FROM, LAYOUT, SUBJECT = map(
    field_base, (fields.FIELDS.index("from"), fields.LAYOUT, fields.SUBJECT)
)


def chosen(weights, places=None, worst_ham=0):
    """The deciding weights, from each token's."""
    hashes = sorted(weights)
    if places:
        places = np.array([places[each] for each in hashes], np.uint32)
    weighed = np.array([weights[each] for each in hashes], np.float64)
    totals = Totals([0, 0], np.zeros(0), worst_ham=worst_ham)
    return METHOD.clues(weighed, np.array(hashes, np.uint32), places, totals).weights


def run_of(base, weights):
    return dict(enumerate(weights, base))


@pytest.mark.parametrize(
    ("token", "smoothing"),
    [(PAIR, 0.6), (WORD_BASE, 0.4), (SUBJECT, 0.39), (FROM, 0.12), (LAYOUT, 0.18)],
)
def test_each_kind_of_token_has_its_own_smoothing(token, smoothing):
    [weight] = METHOD.weigh(np.array([[UNIT, 3 * UNIT]], np.int32), np.array([token], np.uint32))
    assert weight == pytest.approx(math.log((3 + smoothing) / (1 + smoothing)))


def test_the_ten_are_every_fourth_of_each_side():
    weights = run_of(WORD_BASE, [*range(1, 31), *range(-30, 0)])
    assert chosen(weights) == [30, 26, 22, 18, 14, -30, -26, -22, -18, -14]


def test_a_long_text_is_spread_wider_and_its_best_ham_word_is_passed_over():
    weights = run_of(WORD_BASE, [*range(1, 251), *range(-250, 0)])
    assert chosen(weights) == [250, 243, 236, 229, 222, -249, -242, -235, -228, -221]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("base", "expected"), [(FROM, [120, 18, 14, 10, 6]), (LAYOUT, [120, 19, 15, 11, 7])]
)
def test_one_field_supplies_two_of_those_ranked_and_the_layout_three(base, expected, sign):
    weights = run_of(base, range(101, 121)) | run_of(WORD_BASE, range(1, 21))
    signed = {token: sign * weight for token, weight in weights.items()}
    assert chosen(signed) == [sign * weight for weight in expected]


@pytest.mark.parametrize(("ham_word_at", "counted"), [(0, -2), (10, -5), (2030, -5), (2032, -2)])
def test_a_ham_word_after_the_pitch_or_long_before_it_counts_for_less(ham_word_at, counted):
    weights = run_of(WORD_BASE, [10, -5])
    assert chosen(weights, run_of(WORD_BASE, [2010, ham_word_at])) == [10, counted]


@pytest.mark.parametrize(
    ("pitch", "worst_ham", "counted"), [(7, 0, -5), (8.5, 0, -3.5), (7, -9, -2), (4, -9, -5)]
)
def test_only_a_strong_pitch_discounts_what_follows(pitch, worst_ham, counted):
    weights, places = run_of(WORD_BASE, [pitch, -5]), run_of(WORD_BASE, [0, 99])
    assert chosen(weights, places, worst_ham) == [pitch, pytest.approx(counted)]


@pytest.mark.parametrize("order", [1, -1])
def test_of_equally_strong_words_the_earliest_mark_the_pitch(order):
    """Were the last nine taken, the ham word would come before them and count in full."""
    places = [*range(0, 18, 2), *range(200, 218, 2)][::order]
    weights = run_of(WORD_BASE, [3] * 18 + [-5])
    assert chosen(weights, run_of(WORD_BASE, [*places, 100]))[-1] == -2


@pytest.mark.parametrize(
    ("margin", "tokens", "lessons"),
    [
        (5, 290, 0.3),
        (-9, 290, 0.5995),
        (5, 65, 0.6),
        (7.1, 290, 0.1555),
        (7.3, 290, 0),
    ],
)
def test_a_lesson_counts_by_its_surprise_and_its_brevity(margin, tokens, lessons):
    lesson = Lesson(b"", b"")
    lesson.hashes = np.zeros(tokens, np.uint32)
    assert METHOD.weight(lesson, margin, 0) == round(UNIT * lessons)


@pytest.mark.parametrize(("tokens", "most"), [(90, 3.5), (1190, 0.875)])
def test_a_lesson_stops_at_a_limit_that_is_lower_if_it_is_long(tokens, most):
    lesson = Lesson(b"", b"")
    lesson.hashes = np.zeros(tokens, np.uint32)
    total = 0
    while added := METHOD.weight(lesson, -9, total):
        total += added
    assert total == most * UNIT


@pytest.mark.parametrize(
    ("scores", "messages", "threshold"),
    [
        ([99] * 4 + [2] * 19 + [-8] * 377, [600, 600], 0.85 * 2 + 3.7 - 7 / 20),
        ([-8] * 400, [900, 900], 0.5),
        ([-8] * 30, [50, 50], 12 / math.sqrt(50)),
        ([-8] * 400, [400, 16_000], 0.6 + 1.4 * math.log(10)),
    ],
    ids=["the worst ham", "much ham", "50 ham", "far more spam"],
)
def test_what_the_words_must_add_up_to(scores, messages, threshold):
    totals = Totals(messages, np.zeros(0))
    METHOD.calibrate(scores, totals)
    assert LOG_9 - totals.calibrated_prior == pytest.approx(threshold)


def test_a_refit_sets_the_prior_from_ham_scored_before_it_is_learned():
    def threshold(odd_one_in):
        looks_like_spam = [n % 2 == 0 or n % odd_one_in == 1 for n in range(2000)]
        raws = [mail.message(int(each), n) for n, each in enumerate(looks_like_spam)]
        lessons = Lesson.of_all(raws)
        for number, lesson in enumerate(lessons):
            lesson.serial, lesson.label = number, (SPAM, HAM)[number % 2]
        return LOG_9 - fit(lessons, METHOD).prior

    assert threshold(odd_one_in=10_000) == pytest.approx(0.5)
    assert threshold(odd_one_in=20) > 4


def test_a_refit_goes_over_an_early_lesson_that_later_ones_have_undone():
    early = mail.disguised(SPAM, 1)
    lessons = Lesson.of_all([early, *map(mail.ham, range(30))])
    for number, lesson in enumerate(lessons):
        lesson.serial, lesson.label = number, HAM if number else SPAM
    first_pass = Model(METHOD)
    first_pass.learn(lessons[:1])
    assert fit(lessons, METHOD).weights[0] > first_pass.weights[0]


def test_the_worked_example(tmp_path):
    site = Site(f"sqlite:///{tmp_path}/s", ScoringSettings(min_messages=10))
    site.cast(SPAM, *(demo_mail.compose(demo_mail.SPAMMER, *each) for each in demo_mail.SPAM))
    site.learn(HAM, *(demo_mail.compose(demo_mail.COLLEAGUE, *each) for each in demo_mail.HAM))
    verdict = site.judge(demo_mail.compose(demo_mail.STRANGER, "", WORKED_EXAMPLE))
    weights = [round(weight, 2) for _, weight in verdict.words]
    assert weights == [1.89, 1.51, 0.89, 0.74, 0.46, -1.73, -1.0, -0.97, -0.68, -0.29]
    assert (round(verdict.prior, 2), verdict.kind) == (-1.6, "ham")
