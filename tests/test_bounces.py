"""Bounces of a user's own mail, in the forms that mail servers write them."""

import pytest

from bayesmilter.delivery import Delivery
from bayesmilter.message.headers import Header
from bayesmilter.origin import Origin
from bayesmilter.people import facts, sent
from tests.senders import ANNA, BEN, BY_WORDS, HIGH_SCORE, KIM, compose_spam, outcome, write

REPORT = "Content-Type: multipart/report; report-type=delivery-status\r\n"
DAEMON = "MAILER-DAEMON@relay.example"


def compose_bounce(from_header=DAEMON, headers="", recipient=KIM, message_id="letter"):
    quoted = f"<{recipient}>: no such mailbox\r\nMessage-ID: <{message_id}@example.org>\r\n"
    return compose_spam(HIGH_SCORE, from_header, headers=headers) + quoted.encode()


@pytest.mark.parametrize(
    ("envelope_sender", "from_header", "headers"),
    [
        ("", "MAILER-DAEMON <>", ""),
        ("", "MAILER-DAEMON", ""),
        ("", "Mail Delivery Subsystem <MAILER-DAEMON>", ""),
        ("", "postmaster@example.org", ""),
        ("MAILER-DAEMON", DAEMON, ""),
        ("Postmaster@relay.example", "post_master@relay.example", ""),
        ("", DAEMON, f"Return-Path: <{DAEMON}>\r\n"),
        ("bounces@relay.example", DAEMON, REPORT),
        (DAEMON, "no-reply@relay.example", REPORT),
    ],
)
def test_a_bounce_passes_only_with_a_sent_message_id_and_its_recipient(
    site, envelope_sender, from_header, headers
):
    def get_outcome(user=ANNA, **quoted):
        raw = compose_bounce(from_header, headers, **quoted)
        return outcome(site, raw, user, sender=envelope_sender.encode())

    write(site)
    assert get_outcome() == ("ham", "bounce")
    assert get_outcome(BEN) == BY_WORDS
    assert get_outcome(message_id="guessed") == BY_WORDS
    assert get_outcome(recipient="lee@partner.example") == BY_WORDS


@pytest.mark.parametrize(
    ("envelope_sender", "from_header", "headers"),
    [
        ("m@mallory.example", DAEMON, ""),
        ("m@mallory.example", "Your bank", ""),
        ("m@mallory.example", "m@mallory.example", REPORT),
        (DAEMON, "m@mallory.example", ""),
        ("", f"{DAEMON}, service@bank.example", ""),
        ("", "postmaster.bank@mallory.example", ""),
        ("", "boss@example.org", REPORT),
    ],
)
def test_other_mail_that_quotes_a_sent_message_is_no_bounce(
    site, envelope_sender, from_header, headers
):
    write(site)
    raw = compose_bounce(from_header, headers)
    assert outcome(site, raw, sender=envelope_sender.encode()) == BY_WORDS


def test_the_work_on_a_large_bounce_is_bounded_and_not_repeated_per_recipient(site, monkeypatch):
    users = [f"user{index}@example.org" for index in range(20)]
    for user in users:
        write(site, user=user)
    addresses = b"".join(b"x%d@relay.example\r\n" % index for index in range(5000))
    raw = compose_bounce(headers=f"References:{' <1@relay.example>' * 1000}\r\n") + addresses
    key_count = len(sent.bounce_keys(Origin(Delivery(raw), site.settings)))
    assert key_count == 200  # 100 addresses, for the quoted Message-ID and the last reference

    header_reads, record_scans = [], []
    read_header, scan_record = Header.first, facts.find
    monkeypatch.setattr(
        Header, "first", lambda *args: header_reads.append(args[1]) or read_header(*args)
    )
    monkeypatch.setattr(facts, "find", lambda *args: record_scans.append(1) or scan_record(*args))
    decision = site.decide(raw, *users)
    assert decision.reason == "bounce"
    assert header_reads.count("references") == 1
    assert len(record_scans) < 50 * len(users)
