"""People's votes, the site's label that follows from them, and undo."""

import json
import time
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmilter.lesson import HAM, SPAM, Basis, Lesson, Vote
from bayesmilter.model import votes
from bayesmilter.model.records import decode_lesson, encode_lesson
from bayesmilter.times import parse_time
from tests import mail
from tests.kit import Site
from tests.servers.daemon import run

INFERRED, BULK, STATED = Basis
HOUR = 3600
MESSAGE = mail.spam()


@pytest.fixture
def empty(url):
    return Site(url)


def test_undoing_one_of_two_reports_keeps_the_other(empty):
    assert [empty.learn(SPAM, MESSAGE, user=user) for user in ("anna", "bob")] == [
        ["learned"],
        ["unchanged"],
    ]
    counts = empty.counts()
    assert empty.learner.undo("anna") == ["withdrawn"]
    assert ([vote.person for vote in empty.votes()], empty.counts()) == (["bob"], counts)
    assert empty.learner.undo("bob") == ["forgotten"]
    assert (empty.votes(), empty.counts(), empty.totals()) == ([], {}, {"spam": 0, "ham": 0})


@pytest.mark.parametrize(
    ("cast", "label"),
    [
        ([("anna", HAM, STATED), ("bob", SPAM, STATED)], HAM),
        ([("anna", HAM, BULK), ("bob", SPAM, STATED)], HAM),
        ([("", HAM, STATED), ("bob", SPAM, STATED)], HAM),
        ([("anna", HAM, STATED), ("bob", SPAM, STATED), ("carla", SPAM, STATED)], None),
        ([("anna", HAM, INFERRED), ("bob", SPAM, INFERRED)], HAM),
        ([("anna", HAM, INFERRED), ("carla", HAM, INFERRED), ("bob", SPAM, STATED)], SPAM),
        ([("", HAM, BULK), ("bob", SPAM, STATED)], SPAM),
        ([("", SPAM, BULK), ("bob", HAM, STATED)], HAM),
        ([("", SPAM, BULK), ("bob", HAM, INFERRED)], SPAM),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_the_sites_label_whatever_the_order(tmp_path, cast, label, order):
    site = Site(f"sqlite:///{tmp_path}/s")
    for person, voted, basis in cast[::order]:
        site.learn(voted, MESSAGE, user=person, basis=basis)
    assert site.label_of(MESSAGE) == label
    assert len(site.votes()) == len(cast)
    site.assert_sound()


def test_a_dispute_is_reported_and_ends_when_one_side_takes_it_back(empty):
    empty.learn(HAM, MESSAGE, user="anna")
    assert empty.learn(SPAM, MESSAGE, mail.spam(2), user="bob") == ["disputed", "learned"]
    assert empty.learner.undo("anna") == ["relabelled"]
    assert empty.label_of(MESSAGE) == SPAM


def test_undo_brings_back_what_the_site_had_loaded(empty):
    empty.learn(HAM, mail.ham(1))
    empty.learn(SPAM, mail.ham(1), mail.ham(2), user="bob")
    assert sorted(empty.learner.undo("bob")) == ["forgotten", "relabelled"]
    assert [(vote.person, vote.label) for vote in empty.votes()] == [("", HAM)]


def test_a_person_forgets_their_own_vote_and_the_site_forgets_all(empty):
    for user in ("anna", "bob", "carla"):
        empty.learn(SPAM, MESSAGE, user=user)
    assert empty.learn(None, MESSAGE, user="mallory") == ["unchanged"]
    assert empty.learn(None, MESSAGE, user="anna") == ["withdrawn"]
    assert (empty.learn(None, MESSAGE), empty.votes()) == (["forgotten"], [])


def test_only_the_person_can_renew_a_vote_that_was_undone(empty):
    empty.learn(SPAM, MESSAGE, user="anna")
    empty.learner.undo("anna")
    restored = Site(empty.url, prefix="restored")
    restored.restore(empty.dump(), overwrite=True)
    assert restored.learn(SPAM, MESSAGE, user="anna", basis=INFERRED) == ["unchanged"]
    assert restored.learn(SPAM, MESSAGE, user="anna") == ["learned"]
    assert restored.counts() != {}


def test_undo_since_keeps_older_votes_and_brings_back_the_one_that_was_changed(site):
    now = int(time.time())
    site.learn(SPAM, mail.spam("older"), user="anna", at=now - 5 * HOUR)
    site.learn(HAM, mail.ham("changed"), user="anna", at=now - 5 * HOUR, basis=INFERRED)
    site.learn(SPAM, mail.ham("changed"), mail.ham("newer"), user="anna", at=now - HOUR)
    site.learn(SPAM, mail.spam("another's"), user="bob", at=now - HOUR)
    recent = ["--store", site.url, "lessons", "--user", "anna", "--since", "2h"]
    listed = [json.loads(line) for line in run(*recent, "--json").stdout.splitlines()]
    assert [(each["label"], each["basis"], each["held"]) for each in listed] == [
        ("spam", "stated", False)
    ] * 2
    assert run(*recent, "--undo").stdout == b"1 relabelled, 1 forgotten\n"
    assert run(*recent, "--undo").stdout == b"no votes found\n"
    messages = mail.spam("older"), mail.ham("changed"), mail.ham("newer"), mail.spam("another's")
    assert list(map(site.label_of, messages)) == [SPAM, HAM, None, SPAM]


def test_a_time_as_people_type_it(monkeypatch):
    now = datetime(2027, 1, 31, 12, 0)
    monkeypatch.setattr("time.time", now.timestamp)
    for typed, meant in {
        "2h": now - timedelta(hours=2),
        " 7D ": now - timedelta(days=7),
        "1.5 h": now - timedelta(minutes=90),
        "2027-01-30": datetime(2027, 1, 30),
        "2027-01-30 14:30": datetime(2027, 1, 30, 14, 30),
        "9:15": datetime(2027, 1, 31, 9, 15),
        "14:30": datetime(2027, 1, 30, 14, 30),
    }.items():
        assert parse_time(typed) == meant.timestamp(), typed
    assert parse_time("1970-01-02t00:00:00z") == 86400


def test_a_message_that_everyone_has_stays_small(tmp_path):
    site = Site(f"sqlite:///{tmp_path}/s")
    for number in range(100):
        site.cast(HAM, MESSAGE, user=f"person {number}", basis=INFERRED)
    assert len(site.votes()) == 20
    assert site.learn(SPAM, MESSAGE, user="anna") == ["relabelled"]


PEOPLE = st.sampled_from(["", "anna", "bob", "jörg"])
VOTES = st.builds(
    Vote, PEOPLE, st.sampled_from([HAM, SPAM]), st.sampled_from(Basis), st.just("test"), st.just(7)
)


def after(cast):
    lesson = Lesson(b"identity", Lesson.of(mail.spam()).tokens)
    for vote in cast:
        lesson = votes.revoted(lesson, votes.with_vote(lesson.votes, vote))
    return lesson


@given(st.lists(VOTES, max_size=12))
def test_undo_leaves_the_label_that_the_others_alone_would_have_given(cast):
    lesson = after(cast)
    assert decode_lesson(lesson.identity, encode_lesson(lesson)) == lesson
    retraction = Vote("anna", None, STATED, "undo", 9)
    undone = votes.revoted(lesson, votes.without(lesson.votes, retraction))
    others = after(vote for vote in cast if vote.person != "anna")
    assert (undone.label, set(undone.current_votes)) == (others.label, set(others.current_votes))


@given(st.lists(VOTES, max_size=12))
def test_what_a_person_states_to_be_ham_is_never_the_sites_spam(cast):
    others = [vote for vote in cast if vote.person != "anna"]
    assert after([Vote("anna", HAM, STATED, "move", 1), *others]).label != SPAM
