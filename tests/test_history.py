"""What the history keeps, finds, counts and forgets, on each kind of store."""

import base64
import json
import random
import re
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesmilter.errors import StoreError
from bayesmilter.history import removal
from bayesmilter.history.search import Query
from bayesmilter.lesson import HAM, SPAM, Basis, Lesson, Vote
from bayesmilter.message.authentication import Check
from bayesmilter.message.gtube import GTUBE
from bayesmilter.people.facts import DAY
from bayesmilter.store.history_contract import TABLES
from tests import mail
from tests.kit import send
from tests.recording import RecordingSite
from tests.senders import ANNA, BEN, CARLA, HOME, KIM, arrived
from tests.servers.basics import HOST, free_port, wait_for
from tests.servers.daemon import Daemon, proxy_table
from tests.servers.redis import Redis


@pytest.fixture
def site(any_url, tmp_path):
    return RecordingSite(any_url, prefix=tmp_path.name).train()


@pytest.fixture
def local(trained_file, tmp_path):
    """For what does not depend on the kind of store."""

    def make(tables="[history]\n"):
        (tmp_path / "own.sqlite").write_bytes(trained_file.read_bytes())
        return RecordingSite(f"sqlite:///{tmp_path}/own.sqlite", tables)

    return make


def test_an_entry_keeps_the_verdict_that_was_given_and_no_body(site):
    raw = arrived() + b"a private sentence\r\n"
    given = site.judge(raw, ANNA)
    site.deliver(raw, sender=b"bounces@mailer.example")
    site.learn(HAM, raw)
    [entry] = site.found()
    assert (entry.sender, entry.envelope_sender, entry.to) == (KIM, "bounces@mailer.example", ANNA)
    assert (entry.client, entry.source.check) == (HOME, Check.PASSED)
    assert (entry.verdict, entry.reason, entry.outcome) == ("spam", "words", "junked")
    assert entry.score == given.score != site.judge(raw).score
    assert [word[:2] for word in entry.words] == list(given.words)
    assert entry.subject.encode() in raw
    assert "private sentence" not in repr(entry)
    assert entry.subject.encode() not in site.dump()


def test_search(site):
    site.deliver(arrived(sender="Kim Lee <Kim+x@News.Partner.example>"), "Anna+shop@example.org")
    site.deliver(arrived(HAM, "max@shop.co.uk"), BEN, "eve@other.example", ago=7200)
    site.deliver(mail.compose("x", "Größe  der Tür"), CARLA, sender=b"b-1@mailer.example")

    def recipients(**query):
        return sorted(entry.to.lower()[:3] for entry in site.found(**query))

    for sender in ("kim@news.partner.example", "@partner.example", " PARTNER.example", "kim lee"):
        assert recipients(sender=sender) == ["ann"]
    assert recipients(sender="Kim <kim@news.partner.example>") == ["ann"]
    assert recipients(sender="ner.example") == recipients(sender="@other.co.uk") == []
    assert recipients(sender="shop.co.uk") == recipients(sender="@co.uk") == ["ben", "eve"]
    assert recipients(sender="@mailer.example") == recipients(text="GRÖSSE der") == ["car"]
    assert recipients(recipient=ANNA.upper()) == recipients(recipient="anna") == ["ann"]
    assert recipients(recipient="anna@other.example") == []
    assert recipients(recipient="@other.example") == ["eve"]
    assert recipients(sender="max@shop.co.uk", recipient=BEN) == ["ben"]
    assert recipients(text=site.found(recipient=CARLA)[0].queue_id.lower()) == ["car"]
    assert recipients(show="junked") == ["ann"]


def test_pages_of_a_search_join_up_newest_first(site):
    for number in range(150):
        site.deliver(mail.compose("x", f"{number}"), f"{number % 2}@example.org", write=False)
    site.recorder.write()
    subjects, below = [], 1 << 62
    while below:
        hits, below = site.history.search(Query(recipient="1@example.org"), 7, below, seconds=0)
        subjects += [int(entry.subject) for _, entry in hits]
    assert subjects == list(range(149, 0, -2))


def test_totals_follow_moves_and_their_undoing(site):
    spam, ham = arrived(), arrived(HAM)
    site.deliver(spam, ANNA, BEN)
    site.deliver(ham, ANNA, BEN)
    for _ in range(2):
        site.cast(HAM, b"Delivered-To: anna\r\n" + spam, user=ANNA)
        site.cast(SPAM, ham, user=BEN)
    assert site.tally() == {"judged": 4, "junked": 2, "rescued": 1, "missed": 1}
    assert site.tally(ANNA) == {"judged": 2, "junked": 1, "rescued": 1}
    assert [entry.to for entry in site.found(show="missed")] == [BEN]
    site.cast(SPAM, spam, user=ANNA)
    site.undo(BEN, 0)
    assert site.tally() == {"judged": 4, "junked": 2}


def test_totals_are_what_the_entries_add_up_to(local):
    site, chance = local(), random.Random(0)
    raws = [arrived(label) for label in (SPAM, HAM) * 4]
    for raw in raws:
        site.deliver(raw, *chance.sample([ANNA, BEN, CARLA], 2))
    for _ in range(120):
        user, basis = chance.choice([ANNA, BEN, CARLA, ""]), chance.choice(list(Basis))
        site.cast(chance.choice([HAM, SPAM, None]), chance.choice(raws), user=user, basis=basis)
        corrections = [entry.correction for entry in site.found()]
        for kind in ("rescued", "missed"):
            assert site.tally().get(kind, 0) == corrections.count(kind)


def test_a_rescue_of_mail_older_than_the_history_counts_once(local):
    site = local()
    status = (
        b"X-Spam-Status: Yes, score=5.0 required=2.2 verdict=spam probability=1 reason=words\r\n"
    )
    raw = status + arrived()
    site.cast(HAM, raw, raw, user=ANNA)
    site.cast(HAM, raw, user=ANNA)
    assert site.tally() == site.tally(ANNA) == {"rescued": 1}
    site.undo(ANNA, 0)
    assert site.tally() == {}


def test_only_what_happened_is_counted(local):
    site = local("[history]\n[lmtp]\n")
    site.edit_list(ANNA, [KIM], "allow", remove=False)
    raw = arrived()
    site.deliver(raw, ANNA, BEN)
    assert [(e.verdict, e.outcome) for e in site.found(recipient=BEN)] == [("spam", "delivered")]
    site.deliver(raw, ANNA, BEN, gateway="lmtp", reply=451)
    site.deliver(raw, CARLA, login="dev")
    assert site.tally() == {}
    site.deliver(raw, ANNA, BEN, gateway="lmtp", reply=250)
    site.cast(HAM, raw, user=BEN)
    assert site.tally() == {"judged": 2, "junked": 1, "rescued": 1}


def test_mail_with_no_recipient_is_kept(local):
    site = local()
    site.deliver(mail.compose(GTUBE), "", gateway="spamd")
    assert [(e.person, e.reason, e.score, e.words) for e in site.found()] == [
        ("", "gtube", 1000, []),
    ]
    assert site.tally() == {"judged": 1, "junked": 1}


def test_exempt_mail_is_not_kept(local):
    site = local(
        'exempt_networks = ["198.51.100.0/24"]\n[history]\n'
        f'[[recipients]]\nmatch = ["{BEN}"]\nexempt = true\n'
    )
    submitted = b"Received: by mx.example.org (Postfix, from userid 0)\r\n" + mail.ham()
    decisions = [
        site.deliver(mail.ham(), KIM, login="anna"),
        site.deliver(arrived(client="198.51.100.7")),
        site.deliver(submitted, gateway="lmtp", is_final=True),
        site.deliver(arrived(), BEN),
    ]
    assert [d.reason for d in decisions] == ["authenticated", "network", "local", "recipient"]
    assert [site.store.history.size(table) for table in TABLES] == [0, 0]
    site.deliver(arrived(), ANNA, BEN)
    assert [entry.person for entry in site.found()] == [ANNA]


def test_mail_to_an_alias_is_found_under_each_member(local, tmp_path):
    (tmp_path / "aliases").write_text(f"team@example.org {ANNA}, {BEN}\n")
    site = local(f"aliases_file = '{tmp_path}/aliases'\n[history]\n")
    site.deliver(arrived(), "team@example.org", ANNA)
    assert [entry.to for entry in site.found(recipient=BEN)] == ["team@example.org"]
    assert len(site.found(recipient="team@example.org")) == site.tally()["judged"] == 2


@pytest.fixture(scope="module")
def untouched(trained_url):
    return RecordingSite(trained_url)


@settings(max_examples=40)
@given(st.integers(0, 1500), st.integers(0, 400), st.randoms())
def test_the_history_has_the_lesson_that_the_message_itself_gives(untouched, seen, unseen, chance):
    def text(length):
        return " ".join(f"w{chance.randrange(900)}x" for _ in range(length))

    raw = mail.html(f"<p>{text(seen)}</p><div hidden>{text(unseen)}</div>")
    trace = untouched.deliver(raw, write=False).trace
    lesson = Lesson.of(raw, settings=untouched.settings)
    assert (trace.identity, trace.tokens) == (lesson.identity, lesson.tokens)


def test_a_vote_from_the_history_is_the_vote_that_a_move_casts(site):
    raw = arrived()
    site.deliver(raw)
    vote = Vote.now(ANNA, HAM, Basis.STATED, "console")
    assert site.learner.cast([site.history.lesson_of(site.found()[0], vote)]) == ["learned"]
    assert site.judge(arrived(), ANNA).reason == "rescued"
    assert site.cast(HAM, raw, user=ANNA) == ["unchanged"]


def test_a_write_that_is_repeated_counts_once(site, monkeypatch):
    add = site.store.history.add

    def lose_the_reply(table, rows, seconds):
        add(table, rows, seconds)
        if table == "entries":
            raise StoreError("timed out")

    with monkeypatch.context() as patched:
        patched.setattr(site.store.history, "add", lose_the_reply)
        with pytest.raises(StoreError):
            site.deliver(arrived(), ANNA, BEN)
    site.deliver(arrived(HAM))
    assert site.tally() == {"judged": 3, "junked": 2}


def test_it_is_bounded_by_days_and_by_size(any_url, tmp_path):
    site = RecordingSite(
        any_url, "[history]\ndays = 2\nmax_megabytes = 0.1\n", prefix=tmp_path.name
    )
    site.deliver(arrived(), BEN, ago=3.5 * DAY)
    assert site.found() == []
    trimmer, store = removal.Trimmer(site.history), site.store.history
    trimmer.look()
    assert list(map(store.size, TABLES)) == [0, 0]
    assert store.counters(removal.date.fromtimestamp(time.time() - 3.5 * DAY).toordinal()) == {}
    for number in range(400):
        site.deliver(mail.compose(mail.text(HAM, number), f"{number}"), write=False)
    site.recorder.write()
    trimmer.trim()
    kept = site.found()
    assert 70_000 < sum(map(store.size, TABLES)) <= 100_000
    assert [int(entry.subject) for entry in kept] == list(range(399, 399 - len(kept), -1))
    assert site.history.lesson_of(kept[0]).tokens
    assert site.tally() == {"unscanned": 401}


def test_erasing_one_person_leaves_the_others(site):
    shared, own = arrived(), mail.compose("x", "Her diagnosis")
    site.deliver(shared, ANNA, BEN)
    site.deliver(own, "anna+doctor@example.org")
    site.deliver(mail.compose("x", "Her letter", sender=ANNA), KIM)
    [her_own] = site.found(text="diagnosis")
    assert removal.erase_person(site.history, ANNA) == 3
    [left] = site.found()
    assert (left.to, site.tally(ANNA), site.tally(BEN)["judged"]) == (BEN, {}, 1)
    assert site.history.lesson_of(left).tokens
    assert not site.history.lesson_of(her_own).tokens
    if site.url.startswith("sqlite"):
        files = Path(site.store.name).parent.glob("*.history*")
        assert not re.search(b"diagnosis|anna", b"".join(map(Path.read_bytes, files)))
    assert removal.erase_all(site.store.history) == 1
    assert (site.tally(), list(map(site.store.history.size, TABLES))) == ({}, [0, 0])


@pytest.mark.needs("redis-server")
@pytest.mark.parametrize("may_ask", [True, False])
def test_in_a_small_redis_the_history_gives_way_to_lessons(may_ask):
    rights = "+@all" if may_ask else "+@all -@dangerous"
    with Redis("maxmemory 4mb", f"user filter on >secret ~{{bayesmilter}}:* {rights}") as redis:
        site = RecordingSite(redis.url.replace("//", "//filter:secret@")).train()
        for _ in range(40):
            site.deliver(arrived(), *(f"{number}@example.org" for number in range(100)))
        removal.Trimmer(site.history).trim()
        assert 0 < len(site.found()) < 4000
        assert not may_ask or redis.client.info()["used_memory"] < 3.3e6
        assert site.learn(HAM, *map(mail.ham, range(100, 1100))) == ["learned"] * 1000
        site.assert_sound()


def history_of(daemon, *options):
    return list(map(json.loads, daemon.run("history", "--json", *options).stdout.splitlines()))


def test_without_the_table_nothing_is_kept(local, sink):
    site, port = local(), free_port()
    with Daemon(proxy_table(port, sink.port), site.url) as daemon:
        send(port, mail.spam())
        assert b"add a [history] table" in daemon.run("history", status=78).stderr
    assert not Path(f"{site.store.name}.history").exists()


def test_the_commands_show_what_the_daemon_did_and_outlast_its_restart(local, sink):
    port = free_port()
    subject = "\x1b]0;own\x07 \u202eevil\r\nforged line"
    encoded = f"=?utf-8?b?{base64.b64encode(subject.encode()).decode()}?="
    spam = mail.compose(mail.text(SPAM, 1), encoded)
    with Daemon(proxy_table(port, sink.port) + "[history]\n", local().url) as daemon:
        send(port, mail.ham())
        send(port, spam)
        daemon.stop()
        daemon.start()
        daemon.run("learn", "--ham", "-", "--user", ANNA, stdin=sink.deliveries[-1].raw)
        newest, older = history_of(daemon, "--from", "kim@sender.example", "--since", "1h")
        assert (newest["to"], newest["verdict"], older["verdict"]) == (ANNA, "spam", "ham")
        assert (newest["correction"], newest["subject"]) == (
            "rescued",
            "?]0;own? ?evil forged line",
        )
        assert newest["words"][0].keys() == {"word", "weight"}
        text = daemon.run("history", "--to", "anna", "--limit", "1").stdout.decode()
        assert text.replace("\n", "").isprintable()
        assert f"junked  kim@sender.example -> {ANNA}" in text
        report = json.loads(daemon.run("report", "--json").stdout)
        figures = {"judged": 2, "junked": 1, "rescued": 1, "missed": 0}
        assert report["people"] == [{"user": ANNA, **figures}]
        assert figures.items() <= report.items()
        assert re.search(rb"anna@example.org +2 +1 +1 +0\n", daemon.run("report").stdout)
        daemon.run("history", "--erase", status=64)
        daemon.run("history", "--erase", "--to", "", status=64)
        assert daemon.run("history", "--erase", "--to", ANNA).stdout == b"2 erased\n"
        assert (history_of(daemon), "evil" in daemon.log) == ([], False)


def test_mail_does_not_wait_for_a_frozen_store_and_is_recorded_after(redis, sink):
    site, port, metrics = RecordingSite(redis.url).train(), free_port(), free_port()
    tables = f'[history]\n[store]\ntimeout_seconds = 0.3\n[metrics]\nlisten = "{HOST}:{metrics}"\n'
    with Daemon(proxy_table(port, sink.port) + tables, redis.url) as daemon:
        with redis.frozen():
            assert send(port, mail.spam()).startswith(b"250")
            wait_for(lambda: "cannot write the history" in daemon.log)
            assert send(port, mail.ham()).startswith(b"250")
        wait_for(lambda: len(site.found()) == 2)
        assert site.tally() == {"judged": 2, "junked": 1}
