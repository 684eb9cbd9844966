"""What every store must do, through the learner and the local copy."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmilter.errors import ConfigError, DataError, StoreError, UsageError
from bayesmilter.lesson import HAM, SPAM, Lesson
from bayesmilter.message.packed_tokens import pack_tokens
from tests import mail
from tests.kit import Site, hashes_and_runs


@pytest.fixture
def connect(any_url, tmp_path):
    """Each call is another process's view of this test's own store."""
    return lambda **settings: Site(any_url, prefix=tmp_path.name, **settings)


def test_case_7_relabelling_moves_the_counts_and_forgetting_empties(connect, tmp_path):
    site, once = connect(), Site(f"sqlite:///{tmp_path}/once")
    outcomes = [site.learn(label, mail.ham())[0] for label in (SPAM, SPAM, HAM, HAM, HAM)]
    assert outcomes == ["learned", "unchanged", "relabelled", "unchanged", "unchanged"]
    once.learn(HAM, mail.ham())
    assert site.counts() == once.counts() != {}
    assert site.learn(None, mail.ham(), mail.ham()) == ["forgotten", "unchanged"]
    assert (site.counts(), site.totals()) == ({}, {"spam": 0, "ham": 0})


def test_forgetting_is_exact_in_a_trained_store(connect):
    site = connect().train()
    before = site.counts()
    site.learn(SPAM, mail.ham())
    assert site.counts() != before
    site.learn(None, mail.ham(headers="X-Mailer: a copy with other tokens\r\n"))
    assert connect().counts() == site.counts() == before


def test_case_8_ten_learners_at_once_count_once(connect):
    with ThreadPoolExecutor(10) as pool:
        outcomes = list(pool.map(lambda _: connect().learn(SPAM, mail.spam())[0], range(10)))
    assert sorted(outcomes) == ["learned"] + ["unchanged"] * 9
    assert connect().totals() == {"spam": 1, "ham": 0}


def test_racing_learners_leave_counts_that_agree_with_the_lessons(connect):
    follower = connect().train()

    def meddle(seed):
        site, chance = connect(), random.Random(seed)
        for _ in range(25):
            site.learn(
                chance.choice([SPAM, HAM, None]), mail.spam(f"contested {chance.randrange(8)}")
            )

    with ThreadPoolExecutor(6) as pool:
        meddlers = [pool.submit(meddle, seed) for seed in range(6)]
        while not all(each.done() for each in meddlers):
            follower.copy.refresh()
        assert [each.result() for each in meddlers] == [None] * 6
    follower.assert_sound()
    assert follower.counts() == connect().counts()


def test_a_lost_reply_counts_once(connect, monkeypatch):
    site = connect()
    commit = site.store.commit

    def lose_reply(*arguments):
        commit(*arguments)
        monkeypatch.undo()
        raise StoreError("lost")

    monkeypatch.setattr(site.store, "commit", lose_reply)
    with pytest.raises(StoreError):
        site.learn(SPAM, mail.spam())
    assert site.learn(SPAM, mail.spam()) == ["unchanged"]
    assert site.totals() == {"spam": 1, "ham": 0}


def test_lessons_and_snapshots_reach_a_local_copy_without_a_reload(connect):
    teacher, follower = connect().train(600, 600), connect()
    follower.copy.refresh()
    for number in range(55):
        teacher.learn(SPAM, mail.spam(f"more {number}"))
        teacher.learn(HAM, mail.spam(f"mistake {number}"))
        follower.copy.refresh()
    assert follower.copy.head.snapshot_serial > follower.copy.head.fitted_serial
    assert follower.copy.loads == 1
    assert follower.counts() == connect().counts()


def test_no_word_of_the_mail_is_stored(connect):
    site = connect()
    site.learn(SPAM, mail.compose("xylophone " * 5, "marmalade", message_id="tangerine"))
    dumped = site.dump()
    assert site.totals()["spam"] == 1
    assert not any(word in dumped for word in (b"xylophone", b"marmalade", b"tangerine", b"kim@"))


def test_undo_takes_back_one_persons_votes_and_leaves_anothers(connect):
    site = connect()
    site.learn(HAM, mail.ham(1), user="anna")
    site.learn(SPAM, mail.ham(1), mail.ham(2), user="bob")
    assert len(site.votes("bob")) == 2
    assert sorted(site.learner.undo("bob")) == ["forgotten", "withdrawn"]
    assert [(vote.person, vote.label) for vote in site.votes()] == [("anna", HAM)]
    site.assert_sound()


def test_case_14_size_levels_off_at_the_cap(connect):
    site = connect(max_megabytes=0.3).train()
    chance = random.Random(0)
    flood = [
        mail.compose(" ".join(f"w{chance.getrandbits(40)}" for _ in range(100))) for _ in range(600)
    ]
    for start in range(0, len(flood), 50):
        site.learn(SPAM, *flood[start : start + 50])
        site.copy.refresh()
        assert site.copy.head.size <= 300_000
    assert site.totals()["ham"] == 60
    assert (site.label_of(flood[0]), site.label_of(flood[-1])) == (None, SPAM)
    assert site.learn(None, flood[0]) == ["unchanged"]
    assert min(map(min, site.counts().values())) >= 0
    site.assert_sound()


def test_notes_change_only_from_the_expected_value(connect):
    store = connect().store
    assert [store.put_note(b"key", b"", b"one"), store.put_note(b"key", b"", b"two")] == [
        True,
        False,
    ]
    assert dict(store.scan_notes()) == {b"key": b"one"}


def test_a_dump_carries_scores_lessons_and_notes_there_and_back(connect, site, tmp_path):
    site.learn(SPAM, mail.ham("since the last snapshot"), user="anna")
    site.store.put_note(b"key", b"", b"note")
    there, back = connect(), Site(f"sqlite:///{tmp_path}/back")
    for source, target in ((site, there), (there, back)):
        target.restore(source.dump())
        assert target.judge(mail.ham()) == site.judge(mail.ham())
        assert target.lessons() == site.lessons()
        assert target.store.note(b"key") == b"note"
    assert there.learn(None, mail.ham("since the last snapshot")) == ["forgotten"]
    there.assert_sound()


def test_restore_refuses_bad_files_and_trained_stores(connect, site):
    target = connect()
    target.learn(SPAM, mail.spam())
    dumped = site.dump()
    for bad in (dumped[:-1], dumped[:20], dumped.replace(b"weighted", b"wEighted"), b"", b"PK\3\4"):
        with pytest.raises(DataError):
            target.restore(bad, overwrite=True)
    with pytest.raises(UsageError, match="--force"):
        target.restore(dumped, overwrite=False)
    assert target.totals() == {"spam": 1, "ham": 0}
    target.restore(dumped, overwrite=True)
    assert target.counts() == site.counts()


@pytest.mark.parametrize("part", ["format", "identity", "tokens"])
def test_a_newer_version_of_any_part_is_refused(connect, part):
    site = connect()
    site.store.commit(b"", json.dumps({"format": 2, part: 3}).encode(), {}, 1, b"entry")
    with pytest.raises(ConfigError, match=f"{part} 3"):
        site.learn(SPAM, mail.spam())


@given(st.dictionaries(st.integers(0, 2**32 - 1), st.integers(1, 255), min_size=1))
def test_packed_tokens_come_back_the_same(repeats):
    lesson = Lesson(b"", pack_tokens(*hashes_and_runs(repeats)))
    assert dict(zip(lesson.hashes.tolist(), lesson.repeats.tolist(), strict=True)) == repeats


def test_ten_writers_of_one_persons_record_lose_nothing_and_a_copy_follows(connect):
    def allow(number):
        connect().learner.people.edit_list("anna", [f"{number}@a.example"], "allow", remove=False)

    reader = connect()
    reader.people.refresh("")
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(allow, range(30)))
    reader.people.refresh("")
    [entries] = reader.people.lists_of(["anna"])
    assert len(entries) == 30
    with pytest.raises(UsageError):
        reader.restore(reader.dump())
    connect().learner.people.edit_list("anna", list(entries), "allow", remove=True)
    reader.people.refresh("")
    assert reader.people.lists_of(["anna"]) == []
    assert reader.records() == {}
