"""From counts to verdicts."""

import math
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmilter.bayes.counts import Counts
from bayesmilter.bayes.model import Model
from bayesmilter.bayes.textbook import Laplace, TfIdf
from bayesmilter.delivery import Delivery
from bayesmilter.lesson import HAM, SPAM, Lesson
from bayesmilter.message.packed_tokens import pack_tokens
from bayesmilter.message.tokens import tokens_of
from bayesmilter.settings import ScoringSettings, Settings
from bayesmilter.verdict import Verdict, kind_for
from tests import mail
from tests.kit import Site, hashes_and_runs


def lesson_of(words, serial=0, label=HAM):
    """A word is a number."""
    hashes, runs = hashes_and_runs(Counter(words or [0]))
    return Lesson(b"", pack_tokens(hashes, runs), label=label, serial=serial)


def model_of(method, documents):
    model = Model(method)
    model.learn([lesson_of(words, n, label) for n, (label, words) in enumerate(documents)])
    return model


def score(model, words):
    return model.prior + sum(model.clues([lesson_of(words)])[0].weights)


def with_counts(label, messages, counts):
    return [
        (label, [word for word, count in enumerate(counts, 1) if n < count])
        for n in range(messages)
    ]


@pytest.mark.parametrize(
    ("smoothing", "in_spam", "probability"),
    [(0, (4, 10, 1, 12), 0.913796), (0, (4, 10, 0, 20), 0), (1, (4, 10, 0, 20), 0.898752)],
)
def test_textbook_values(smoothing, in_spam, probability):
    model = model_of(
        Laplace(10, smoothing),
        with_counts(SPAM, 80, in_spam) + with_counts(HAM, 320, (1, 14, 9, 23)),
    )
    log_odds = score(model, [1, 2, 3, 4])
    assert Verdict("", log_odds, 0).probability == pytest.approx(probability, abs=1e-6)
    if smoothing:
        assert math.exp(log_odds) == pytest.approx(8.877, abs=1e-3)
        assert [kind_for(log_odds, math.log(odds)) for odds in (5, 9)] == ["spam", "unsure"]


def test_one_word_alone():
    model = model_of(
        Laplace(10, smoothing=0), with_counts(SPAM, 20, [4]) + with_counts(HAM, 80, [1])
    )
    assert Verdict("", score(model, [1]), 0).probability == pytest.approx(0.8)


def test_tf_idf_values():
    spam = ["me free lottery", "free get free you", "you ticket lottery"]
    ham = ["you free scholarship", "free to contact me", "you won award"]
    vocabulary = sorted(set(" ".join(spam + ham).split()))

    def numbered(text):
        return [vocabulary.index(word) + 1 for word in text.split()]

    def likelihood(word, texts):
        def mass(word):
            idf = math.log(6 / (1 + sum(word in text.split() for text in spam + ham)))
            return idf * " ".join(texts).split().count(word)

        return (mass(word) + 1) / (sum(map(mass, vocabulary)) + len(vocabulary))

    model = model_of(
        TfIdf(10), [(label, numbered(t)) for label, ts in ((SPAM, spam), (HAM, ham)) for t in ts]
    )
    expected = sum(
        math.log(likelihood(w, spam) / likelihood(w, ham)) for w in ("you", "free", "lottery")
    )
    assert score(model, numbered("you free lottery")) == pytest.approx(expected)
    assert expected > 0 > score(model, numbered("you won award"))


@pytest.mark.parametrize("method", ["weighted", "laplace", "tfidf"])
@pytest.mark.parametrize("words", [5, 10, 150])
def test_any_method_serves_from_a_store_trained_under_another(site, method, words):
    Site(site.url, ScoringSettings(method=method, words=words)).upkeep.rebuild()
    other = Site(site.url)
    assert type(other.copy.refresh().method).__name__.lower() == method
    assert [other.judge(raw).kind for raw in (mail.spam(), mail.ham())] == ["spam", "ham"]
    verdict = other.judge(mail.spam())
    assert 2 <= len(verdict.words) <= words
    assert verdict.score == pytest.approx(verdict.prior + sum(w for _, w in verdict.words))


@given(
    st.lists(
        st.dictionaries(
            st.integers(1, 2**32 - 1) | st.integers(1, 40).map(lambda n: n << 12),
            st.integers(-5, 5),
        )
    )
)
def test_counts_behave_as_a_dictionary(batches):
    counts, expected = Counts.empty(2), Counter()
    for batch in batches:
        counts.add(
            np.array(list(batch), np.uint32),
            np.array([[n, -n] for n in batch.values()], np.int32).reshape(-1, 2),
        )
        expected.update(batch)
    assert counts.rows(np.array([*expected, 0], np.uint32))[:, 0].tolist() == [
        *expected.values(),
        0,
    ]
    assert counts.export()[0].tolist() == sorted(key for key, value in expected.items() if value)


def test_counts_are_the_same_before_and_after_indexing():
    counts = Counts(np.array([3, 5, 9], np.uint32), np.array([[1, 0], [0, 2], [7, 7]], np.uint16))
    counts.add(np.array([5, 6], np.uint32), np.array([[0, -2], [4, 0]], np.int32))
    for _ in range(2):
        found = counts.rows(np.array([1, 3, 5, 6, 9, 10], np.uint32))
        assert found.tolist() == [[0, 0], [1, 0], [0, 0], [4, 0], [7, 7], [0, 0]]
        counts.index()


def test_counts_keep_everything_as_they_grow():
    hashes = (
        np.random.default_rng(0).choice(2**32 - 1, 200_000, replace=False).astype(np.uint32) + 1
    )
    rows = np.arange(400_000, dtype=np.int32).reshape(-1, 2)
    counts = Counts.empty(2)
    for start in range(0, len(hashes), 1000):
        counts.add(hashes[start : start + 1000], rows[start : start + 1000])
    assert np.array_equal(counts.rows(hashes), rows)


def test_case_9_untrained_until_both_classes_are_there(url):
    site = Site(url).train(spam=300, ham=0)
    assert site.judge(mail.spam()).kind == "untrained"
    assert site.train(ham=50).judge(mail.spam()).kind == "spam"


def test_the_order_of_teaching_does_not_matter(site, tmp_path):
    reverse = Site(f"sqlite:///{tmp_path}/reverse")
    reverse.learn(HAM, *map(mail.ham, range(59, -1, -1)))
    reverse.learn(SPAM, *map(mail.spam, range(60)))
    assert reverse.judge(mail.spam()) == site.judge(mail.spam())


@pytest.mark.parametrize(
    ("label", "before", "after"), [(SPAM, "ham", "spam"), (HAM, "spam", "ham")]
)
@pytest.mark.parametrize("seed", range(3))
def test_case_11_one_correction_counts(site, label, before, after, seed):
    near_copy = mail.disguised(label, seed, copy=1)
    assert site.judge(near_copy).kind == before
    site.learn(label, mail.disguised(label, seed))
    assert site.judge(near_copy).kind == after
    site.upkeep.rebuild()
    assert site.judge(near_copy).kind == after


def test_case_29_a_spam_tag_in_a_reply_does_not_junk_it(tmp_path):
    site = Site(f"sqlite:///{tmp_path}/s").train(0, 60)
    site.learn(
        SPAM, *(mail.spam(n).replace(b"Subject:", b"Subject: ***SPAM***") for n in range(60))
    )
    tagged, plain = (site.judge(mail.compose("Ok.", f"Re: {tag}hi")) for tag in ("***SPAM*** ", ""))
    assert tagged.score == plain.score
    assert not tagged.is_spam
    assert site.judge(mail.compose(mail.text(HAM, "reply"), "Re: ***SPAM*** hi")).kind == "ham"


def test_case_33_hidden_ham_words_do_not_help_and_a_preview_line_does_not_hurt(site):
    def page(label, hidden):
        return mail.html(f'<div style="font-size:0">{hidden}</div><p>{mail.text(label, "page")}')

    assert site.judge(page(SPAM, mail.text(HAM, "padding", 300))).kind == "spam"
    assert site.judge(page(HAM, mail.text(SPAM, "preview", 10))).kind == "ham"


@pytest.mark.parametrize(
    "raw",
    [
        mail.compose("https://pills.example/x", ""),
        mail.compose("R0lGOD", "", "Content-Type: image/gif\r\n", sender="pix@img.example"),
    ],
)
def test_case_36_mail_without_words_can_be_learned(site, raw):
    assert site.learn(SPAM, raw) == ["learned"]
    assert site.judge(raw).kind == "spam"


@pytest.mark.parametrize("added", [10, 30, 150])
@pytest.mark.parametrize("words", [5, 10])
@pytest.mark.parametrize("lessons", [60, 300])
def test_case_37_appended_ham_words_let_little_through(tmp_path, added, words, lessons):
    other = Site(f"sqlite:///{tmp_path}/s", ScoringSettings(words=words)).train(lessons, lessons)
    padded = [mail.spam(f"new {n}") + mail.text(HAM, n, added).encode() for n in range(40)]
    assert sum(other.judge(raw).kind == "spam" for raw in padded) >= 36


def test_case_38_dictionary_spam_junks_no_ham_and_can_be_undone(url):
    site = Site(url).train(200, 200)
    probes = [mail.ham(f"new {n}") for n in range(100)]
    before = [site.judge(raw) for raw in probes]
    site.learn(
        SPAM, *(mail.compose(mail.text(HAM, f"poison {n}", 3000)) for n in range(4)), user="mallory"
    )
    assert not any(site.judge(raw).is_spam for raw in probes)
    site.learner.undo("mallory")
    site.upkeep.rebuild()
    assert [site.judge(raw) for raw in probes] == before


def test_one_person_cannot_swamp_the_model(site):
    site.learn(SPAM, *(mail.ham(f"dragged {n}") for n in range(1000)), user="careless")
    assert sum(site.judge(mail.ham(f"new {n}")).is_spam for n in range(100)) == 0
    assert sum(site.judge(mail.spam(f"new {n}")).is_spam for n in range(100)) >= 90


@pytest.mark.parametrize(("spam", "ham"), [(500, 25), (25, 500)])
def test_case_39_lopsided_training_junks_no_ham(url, spam, ham):
    site = Site(url).train(spam, ham)
    neutral = [
        mail.compose(" ".join(random.Random(n).choices(mail.COMMON, k=30))) for n in range(20)
    ]
    assert not any(
        site.judge(raw).is_spam for raw in [*neutral, *(mail.ham(f"new {n}") for n in range(100))]
    )
    assert site.judge(mail.spam()).kind == "spam"


def test_a_fault_in_one_message_leaves_only_that_one_unscanned(site, monkeypatch):
    def fails_on_empty(mails, shown):
        if not all(each.headers for each in mails):
            raise ValueError
        return tokens_of(mails, shown)

    monkeypatch.setattr("bayesmilter.filter.tokens_of", fails_on_empty)
    site.copy.refresh()
    deliveries = list(map(Delivery, [mail.spam(), b"", mail.ham()]))
    decisions = site.filter_with(Settings()).judge_all(deliveries)
    assert [each.shared.kind for each in decisions] == ["spam", "unscanned", "ham"]


def test_messages_judged_together_get_what_each_gets_alone(site):
    raws = [b"", *map(mail.spam, range(70, 80)), *map(mail.ham, range(70, 80))]
    alone = list(map(site.judge, raws))
    together = site.filter_with(Settings()).judge_all(list(map(Delivery, raws)), explain=True)
    assert [each.shared for each in together] == alone


def test_headers_of_each_verdict():
    assert Verdict("spam", 7.3, math.log(9)).header_fields("X-Spam") == [
        ("X-Spam", "Yes"),
        ("X-Spam-Flag", "YES"),
        (
            "X-Spam-Status",
            "Yes, score=7.3 required=2.2 verdict=spam probability=0.9993 reason=words",
        ),
    ]
    assert Verdict("unsure", 2.19, math.log(9)).header_fields("X-Spam") == [
        ("X-Spam", "No"),
        (
            "X-Spam-Status",
            "No, score=2.1 required=2.2 verdict=unsure probability=0.8993 reason=words",
        ),
    ]


def test_the_words_header_is_opt_in_and_inert(site):
    site.copy.refresh()
    for show_words in (False, True):
        filter_ = site.filter_with(Settings(scoring=ScoringSettings(show_words=show_words)))
        fields = dict(filter_.judge(Delivery(mail.spam())).shared.header_fields("X-Spam"))
        assert ("X-Spam-Words" in fields) == show_words
    fields = dict(Verdict("ham", -1, 2, 0, (("a\r\nBcc: é,", -1.0),)).header_fields("X-Spam"))
    assert fields["X-Spam-Words"] == "a%0D%0ABcc:%20%C3%A9%2C=-1.0"
