"""What people do decides for them, and for nobody else."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesmilter.lesson import HAM, SPAM, Basis
from bayesmilter.people import facts
from bayesmilter.people.facts import DAY, Fact, Kind, Record
from bayesmilter.people.writing import expire
from tests import mail
from tests.kit import Site
from tests.senders import (
    ANNA,
    AWAY,
    BEN,
    BY_WORDS,
    CARLA,
    DEV,
    HOME,
    KIM,
    PASS,
    REPLY,
    VERIFIER,
    arrived,
    letter,
    newsletter,
    outcome,
    received,
    results,
    unsigned,
    write,
)

CORRESPONDENT, RESCUED, JUNKED = ("ham", "correspondent"), ("ham", "rescued"), ("spam", "junked")


@pytest.fixture
def bare(site):
    """With no verifier."""
    return site


@pytest.fixture
def verified(site):
    return Site(site.url, tables=VERIFIER)


def reason(site, raw, *recipients):
    return outcome(site, raw, *recipients)[1]


def test_a_correspondent_is_not_junked_for_the_one_who_wrote(verified):
    assert outcome(verified, arrived()) == BY_WORDS
    write(verified)
    assert outcome(verified, arrived()) == CORRESPONDENT
    assert outcome(verified, arrived(client=AWAY)) == CORRESPONDENT
    assert outcome(verified, arrived(), BEN) == BY_WORDS
    assert outcome(verified, arrived(sender="lee@partner.example")) == BY_WORDS
    assert outcome(verified, unsigned(forged=results(PASS) + received(HOME))) == BY_WORDS


@pytest.mark.parametrize("teacher", ["", ANNA])
def test_with_no_verifier_the_network_of_good_mail_is_proof(bare, teacher):
    write(bare)
    assert outcome(bare, arrived()) == BY_WORDS
    bare.learn(HAM, arrived(HAM), user=teacher, basis=Basis.INFERRED)
    assert outcome(bare, arrived(client="192.0.2.200")) == CORRESPONDENT
    assert outcome(bare, arrived(client=AWAY, forged=received(HOME))) == BY_WORDS


def test_one_persons_good_mail_proves_nothing_for_another(bare):
    write(bare)
    bare.learn(HAM, arrived(HAM, client=AWAY), user=BEN)
    assert outcome(bare, arrived(client=AWAY)) == BY_WORDS


def test_a_sender_who_signs_is_not_proven_by_their_network_alone(verified):
    write(verified)
    verified.learn(HAM, arrived(HAM))
    assert outcome(verified, unsigned(client=HOME)) == BY_WORDS
    assert outcome(verified, unsigned(client=HOME), precedes_milters=True) == CORRESPONDENT


def test_reading_mail_creates_no_trust(verified):
    verified.learn(HAM, arrived(HAM), user=ANNA, basis=Basis.INFERRED)
    assert outcome(verified, arrived()) == BY_WORDS


@pytest.mark.parametrize(
    "headers",
    [
        "Auto-Submitted: auto-replied\r\n",
        "Precedence: bulk\r\n",
        "X-Autoreply: yes\r\n",
        "Content-Type: multipart/report; report-type=disposition-notification\r\n",
        "Delivered-To: anna+Sent@example.org\r\n",
    ],
)
def test_automatic_and_received_mail_creates_no_trust(verified, headers):
    write(verified, letter(headers=headers))
    assert outcome(verified, arrived(headers=REPLY)) == BY_WORDS


def test_a_reply_needs_more_than_the_message_id(verified):
    write(verified, letter(f"{KIM}, pat@gmail.com"))
    assert outcome(verified, arrived(headers=REPLY)) == ("ham", "reply")
    assert reason(verified, arrived(sender="lee@partner.example", headers=REPLY)) == "reply"
    assert outcome(verified, unsigned(headers=REPLY)) == BY_WORDS
    assert outcome(verified, arrived(headers=REPLY), BEN) == BY_WORDS
    lent = '"via @partner.example" <m@mallory.example>', AWAY, "dkim=pass header.d=mallory.example"
    assert outcome(verified, arrived(SPAM, *lent, headers=REPLY)) == BY_WORDS
    for domain in ("mallory.example", "gmail.com"):
        stranger = {"sender": f"m@{domain}", "result": f"dkim=pass header.d={domain}"}
        assert outcome(verified, arrived(headers=REPLY, **stranger)) == BY_WORDS


def test_with_no_verifier_a_reply_must_come_from_a_recipient(bare):
    write(bare)
    assert outcome(bare, arrived(headers=REPLY)) == ("ham", "reply")
    assert outcome(bare, arrived(sender="lee@partner.example", headers=REPLY)) == BY_WORDS


def test_a_bounce_must_name_the_message_and_a_recipient(verified):
    def bounce(recipient=KIM, message_id="letter", sender="MAILER-DAEMON@relay.example"):
        quoted = f"Final-Recipient: rfc822; {recipient}\r\n"
        quoted += f"Message-ID: <{message_id}@example.org>\r\n"
        return unsigned(sender=sender) + quoted.encode()

    write(verified)
    assert outcome(verified, bounce()) == ("ham", "bounce")
    assert outcome(verified, bounce(), sender=b"m@mallory.example") == BY_WORDS
    for fake in (bounce("x@partner.example"), bounce(message_id="x"), bounce(sender="m@m.example")):
        assert outcome(verified, fake) == BY_WORDS


@pytest.mark.parametrize("make", [arrived, unsigned])
def test_a_rescue_and_two_junkings_hold_for_that_person_alone(verified, make):
    verified.learn(HAM, make(HAM), user=ANNA)
    assert outcome(verified, make()) == RESCUED
    assert outcome(verified, make(), BEN) == BY_WORDS
    first, second = make(), make()
    verified.learn(SPAM, first, first, user=ANNA)
    assert outcome(verified, make()) == RESCUED
    verified.learn(SPAM, second, user=ANNA)
    assert outcome(verified, make(HAM)) == JUNKED
    assert outcome(verified, make(HAM), BEN) == ("ham", "words")
    verified.learn(HAM, second, user=ANNA)
    assert outcome(verified, make()) == RESCUED


def test_the_later_of_writing_and_junking_holds(verified):
    verified.learn(SPAM, arrived(), arrived(), user=ANNA, at=1_750_000_000)
    write(verified, at=1_700_000_000)
    assert outcome(verified, arrived(HAM, headers=REPLY)) == JUNKED
    write(verified, at=1_760_000_000)
    assert outcome(verified, arrived()) == CORRESPONDENT


@pytest.mark.parametrize("client", [HOME, AWAY])
def test_reporting_forgeries_does_not_count_against_the_real_sender(verified, client):
    verified.learn(SPAM, *(unsigned(HAM, client) for _ in range(2)), user=ANNA)
    for person in (ANNA, BEN):
        assert outcome(verified, arrived(HAM), person)[0] != "spam"
    assert outcome(verified, unsigned(HAM, client)) == JUNKED


def test_nor_does_it_with_no_verifier(bare):
    bare.learn(HAM, arrived(HAM), user=ANNA)
    bare.learn(SPAM, *(unsigned(HAM) for _ in range(3)), user=ANNA)
    assert outcome(bare, arrived()) == RESCUED


def issue(number, result=PASS):
    top = results(result) + received(HOME)
    body = "quilting patchwork bobbins thimbles embroidery knitting crochet yarn " * 3
    return top.encode() + mail.compose(body, "Stitch weekly", sender=KIM, message_id=number)


def test_a_newsletter_that_a_few_people_junk_still_reaches_the_rest(verified):
    assert outcome(verified, issue(0), BEN)[0] != "spam"
    verified.learn(HAM, newsletter())
    verified.learn(HAM, newsletter(), user="emma", basis=Basis.INFERRED)
    verified.learn(SPAM, issue(1), user=ANNA)
    assert outcome(verified, issue(2)) == BY_WORDS
    assert outcome(verified, issue(2), BEN) == ("unsure", "disputed")
    assert outcome(verified, issue(2, "dkim=none"), BEN) == BY_WORDS
    for person in (CARLA, DEV):
        verified.learn(SPAM, issue(2), user=person)
    assert outcome(verified, issue(3), BEN) == BY_WORDS
    assert reason(verified, issue(3), "emma") == "disputed"


def test_reporting_plain_spam_shields_nobody(verified):
    verified.learn(SPAM, arrived(), user=ANNA)
    assert outcome(verified, arrived(), BEN) == BY_WORDS


@pytest.mark.parametrize(
    ("author", "headers"),
    [
        ("{} <{}@partner.example>", "List-Post: <mailto:list@partner.example>\r\n"),
        ("{} <list@partner.example>", "List-Post: <mailto:list@partner.example>\r\n"),
        ("{} via Docs <list@partner.example>", ""),
    ],
)
def test_a_list_is_not_one_sender(verified, author, headers):
    def post(name, label=SPAM):
        return arrived(label, author.format(name, name), headers=headers)

    write(verified, letter("list@partner.example"))
    verified.learn(HAM, post("pat", HAM), user=ANNA)
    verified.learn(SPAM, post("troll"), post("troll"), user=ANNA)
    reasons = [reason(verified, post(name)) for name in ("pat", "troll", "other")]
    assert reasons == ["rescued", "junked", "words"]


def test_undo_and_forget_take_back_what_a_vote_said_of_the_sender(verified):
    first, second = arrived(), arrived()
    verified.learn(HAM, first, user=ANNA, at=1_798_000_000)
    verified.learn(SPAM, first, second, user=ANNA, at=1_798_000_100)
    assert reason(verified, arrived()) == "junked"
    verified.learner.undo(ANNA, since=1_798_000_100)
    assert reason(verified, arrived()) == "rescued"
    verified.learn(None, first)
    assert reason(verified, arrived()) == "words"


def test_a_bulk_load_of_junk_does_not_junk_its_senders(verified):
    verified.learn(SPAM, arrived(), arrived(), user=ANNA, basis=Basis.BULK)
    assert outcome(verified, arrived(HAM)) == ("ham", "words")


def test_facts_are_hashes_and_survive_a_dump(url, tmp_path):
    site = Site(url, tables=VERIFIER).train()
    write(site)
    site.learn(SPAM, arrived(), arrived(), user=BEN)
    site.learner.people.edit_list("", ["@spam.example"], "block", remove=False)
    dumped = site.dump()
    assert b"partner" not in dumped
    assert b"letter" not in dumped
    restored = Site(f"sqlite:///{tmp_path}/restored", tables=VERIFIER)
    restored.restore(dumped)
    restored.upkeep.rebuild(accept_loss=True)
    assert [reason(restored, arrived(), to) for to in (ANNA, BEN)] == ["correspondent", "junked"]
    assert reason(restored, arrived(sender="a@spam.example")) == "blocked"


def test_a_copy_follows_changes_and_a_restore(url):
    site, other = (Site(url, tables=VERIFIER) for _ in range(2))
    empty = site.train().dump()
    assert outcome(other, arrived()) == BY_WORDS
    write(site)
    assert outcome(other, arrived()) == CORRESPONDENT
    site.restore(empty, overwrite=True)
    write(site, user=BEN)
    assert [reason(other, arrived(), to) for to in (ANNA, BEN)] == ["words", "correspondent"]


def test_facts_expire(verified, monkeypatch):
    write(verified)
    now = time.time()
    for days, expected in ((179, "reply"), (181, "correspondent"), (731, "words")):
        monkeypatch.setattr(time, "time", lambda days=days: now + days * DAY)
        assert reason(verified, arrived(headers=REPLY)) == expected
    expire(verified.store, verified.people.items())
    assert verified.records() == {}


def test_a_record_keeps_the_newest_of_each_kind():
    record = Record(b"", today=0)
    record.add(Fact(facts.key_of("rescued"), kind=Kind.RESCUED))
    keys = [facts.key_of(str(number)) for number in range(facts.MOST[Kind.WROTE] + 2)]
    for number, key in reversed(list(enumerate(keys))):
        record.add(Fact(key, time=number))
    stored = record.encode()
    kept = [bool(facts.find(stored, key, 0)) for key in (facts.key_of("rescued"), *keys[:3])]
    assert kept == [True, False, False, True]


@given(st.lists(st.tuples(st.sampled_from(["add", "remove", "filter"]), st.integers(0, 5))))
def test_a_record_is_edited_as_a_list_would_be(edits):
    record, expected = Record(b"", today=0), []
    for action, number in edits:
        fact = Fact(facts.key_of(str(number % 3)), time=number)
        if action == "add":
            record.add(fact)
            expected.append(fact)
        elif action == "filter":
            record.remove_where(lambda rows, number=number: rows["time"] == number)
            expected = [other for other in expected if other != fact]
        elif fact in expected:
            record.remove(fact)
            expected.remove(fact)
        assert record.find(fact.key) == [other for other in expected if other.key == fact.key]
    for key_count in (3, 100):
        keys = [facts.key_of(str(number)) for number in range(key_count)]
        assert sorted(facts.find_all(record.encode(), keys, 0)) == sorted(expected)


def test_adding_facts_does_not_scan_the_record_for_each(site, monkeypatch):
    scans = []
    monkeypatch.setattr(facts, "_places", lambda *arguments: scans.append(arguments) or ())
    write(site, letter(", ".join(f"kim@partner{index}.example" for index in range(100))))
    [record] = site.records().values()
    assert (facts.count_kinds(record), scans) == ({Kind.WROTE: 100, Kind.SENT: 200}, [])


@settings(max_examples=40)
@given(
    st.lists(
        st.tuples(st.sampled_from([HAM, SPAM, None]), st.booleans(), st.integers(0, 3)), max_size=8
    )
)
def test_nothing_that_others_do_junks_a_correspondent(trained_file, tmp_path_factory, acts):
    site = Site(f"sqlite:///{tmp_path_factory.mktemp('example')}/store.sqlite", tables=VERIFIER)
    site.restore(Site(f"sqlite:///{trained_file}").dump())
    write(site)
    for label, is_forged, number in acts:
        person = ANNA if is_forged else BEN
        site.cast(label, issue(number, "dkim=none" if is_forged else PASS), user=person)
    assert outcome(site, issue(9))[0] == "ham"
