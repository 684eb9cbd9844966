"""Which sender a message is proven to be from, and what a forger gains: nothing."""

import dataclasses
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmilter import config
from bayesmilter.delivery import Delivery
from bayesmilter.message.authentication import Check
from bayesmilter.origin import Origin
from bayesmilter.people.facts import key_of
from bayesmilter.people.sent import bounce_keys, reply_keys, sent_of
from bayesmilter.settings import ProxySettings
from tests.senders import AWAY, HOME, KIM, PASS, VERIFIER, arrived, received, results, written

RELAY = "198.51.100.25"
SETTINGS = config.parse(VERIFIER + f'relays = ["{RELAY}"]', Path("toml"))
INTO_MAILBOX = "Received: from mx.example.org ([127.0.0.1])\r\n\tby imap with LMTP id x\r\n"
CLAIMS = results(PASS) + received(HOME)


def origin(top, settings=SETTINGS, **delivery):
    raw = top if isinstance(top, bytes) else top.encode() + written()
    return Origin(Delivery(raw, **delivery), settings)


@pytest.mark.parametrize(
    ("result", "check"),
    [
        (PASS, Check.PASSED),
        ("DKIM=Pass header.i=@Mail.Partner.Example;", Check.PASSED),
        ("dkim=none; spf=pass (x; y) smtp.mailfrom=bounce+ä@bounces.partner.example", Check.PASSED),
        ("dmarc=pass (p=none) header.from=partner.example", Check.PASSED),
        (f"dkim=fail header.d=partner.example; {PASS}", Check.PASSED),
        ("dkim=pass header.d=mallory.example header.i=@partner.example", Check.NONE),
        ("dkim=pass header.d=notpartner.example", Check.NONE),
        ("dkim=pass header.d=partner.example.mallory.example", Check.NONE),
        ("dkim=pass header.d=example", Check.NONE),
        ("dkim=none (dkim=pass header.d=partner.example)", Check.NONE),
        ('spf=pass smtp.mailfrom="a@partner.example"@mallory.example', Check.NONE),
        ("spf=pass smtp.helo=partner.example", Check.NONE),
        ("dmarc=pass header.from=mallory.example", Check.NONE),
        ("(" * 3000, Check.NONE),
        ('dkim=fail reason="signature verification failed" header.d=partner.example', Check.NONE),
        ("spf=fail smtp.mailfrom=kim@partner.example", Check.FAILED),
        (f"{PASS}; dmarc=fail header.from=partner.example", Check.FAILED),
    ],
    ids=lambda value: str(value)[:60],
)
def test_only_an_aligned_result_counts(result, check):
    assert origin(arrived(result=result)).check is check


@pytest.mark.parametrize(
    ("verifier", "check"),
    [("MX.example.org/4F2A", Check.PASSED), ("mx.example.org.mallory.example", Check.NONE)],
)
def test_only_the_named_verifier_is_believed(verifier, check):
    assert origin(results(PASS, verifier) + received(HOME)).check is check


@pytest.mark.parametrize(
    ("top", "delivery"),
    [
        (received(AWAY) + CLAIMS, {}),
        (INTO_MAILBOX + received(AWAY) + CLAIMS, {}),
        (received(AWAY) + INTO_MAILBOX + CLAIMS, {}),
        (received(AWAY, helo=f"[{RELAY}]") + CLAIMS, {}),
        (received(AWAY) + received(RELAY) + CLAIMS, {}),
        (received(RELAY) + received(AWAY) + CLAIMS, {}),
        (f"Received: from [{AWAY}] (helo=[{RELAY}])\r\n\tby mx with esmtp\r\n" + CLAIMS, {}),
        (received(AWAY) + CLAIMS, {"client": AWAY}),
        (CLAIMS, {"client": AWAY}),
        (CLAIMS, {"client": AWAY, "border": 0}),
        (received(AWAY) + CLAIMS, {"client": RELAY, "border": 0}),
    ],
)
def test_what_the_sender_wrote_is_not_believed(top, delivery):
    found = origin(top, **delivery)
    assert (found.hop.client, found.check) == (AWAY, Check.NONE)


@pytest.mark.parametrize(
    ("top", "delivery"),
    [
        (INTO_MAILBOX + "X-Spam: No\r\n" + CLAIMS, {}),
        (results("dkim=none") + received(RELAY) + CLAIMS, {}),
        (results(PASS) + received(RELAY) + received(HOME), {"client": RELAY}),
        (CLAIMS, {"client": RELAY, "border": 0}),
        (INTO_MAILBOX + "Received: by mx.example.org (Postfix)\r\n\tid 5B\r\n" + CLAIMS, {}),
        (results("spf=fail smtp.mailfrom=partner.example") + received(RELAY) + CLAIMS, {}),
        (results(PASS) + f"Received: from out.example ([{HOME}]:25 helo=x)\r\n", {}),
        (results(PASS) + f"Received: from out.example ({HOME}) by mx\r\n", {}),
    ],
)
def test_what_the_site_wrote_is_believed(top, delivery):
    found = origin(top, **delivery)
    assert (found.hop.client, found.check) == (HOME, Check.PASSED)


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        (results(PASS), Check.UNCHECKED),
        (results("dkim=none") + CLAIMS, Check.UNCHECKED),
        (received(HOME) + CLAIMS, Check.UNCHECKED),
        (results("dmarc=fail header.from=partner.example") + CLAIMS, Check.FAILED),
    ],
)
def test_milter_without_a_marked_boundary_trusts_no_pass(top, expected):
    sender_info = origin(top, client=AWAY, border=-1)
    assert (sender_info.hop.client, sender_info.check) == (AWAY, expected)


def test_the_way_back_from_the_proxy_is_passed_over_and_no_other_loopback_hop():
    with_proxy = dataclasses.replace(SETTINGS, proxy=ProxySettings())
    returned = received("127.0.0.1") + "X-Spam: No\r\n" + CLAIMS
    assert origin(returned, with_proxy).check is Check.PASSED
    assert origin(returned).check is Check.NONE
    assert origin(received("127.0.0.1") + CLAIMS, with_proxy).check is Check.NONE


def test_networks():
    def network(client):
        return origin(received(client)).network

    assert network("192.0.2.1") == network("192.0.2.254") != network("192.0.3.1")
    assert network("IPv6:2001:db8:1:1::1") == network("2001:db8:1:2::") != network("2001:db8:2::")
    assert network("IPv6:::ffff:192.0.2.1") == network("192.0.2.1")
    assert {network(each) for each in ("127.0.0.1", "10.1.2.3", "fd00::1", RELAY, "1.2")} == {0}


@pytest.mark.parametrize(
    ("field", "address"),
    [
        ('"Lee, Kim" <Kim+news@Partner.Example>', KIM),
        (f'"{KIM}" <m@mallory.example>', "m@mallory.example"),
        ("=?utf-8?q?=3Ckim=40partner.example=3E?= <m@mallory.example>", "m@mallory.example"),
        ("kim@bücher.example", "kim@xn--bcher-kva.example"),
        (f"{KIM}, m@mallory.example", ""),
        (f"{KIM}\r\nFROM : m@mallory.example", ""),
        (f"{KIM}\r\nFrom: Mallory", ""),
        ("(" * 5000 + KIM, ""),
        (f"{KIM} <{KIM}>", KIM),
        (f"{' x' * 990} <{KIM}.mallory.example>", ""),
    ],
    ids=lambda value: value[:40],
)
def test_a_message_has_one_author_or_none(field, address):
    assert origin(arrived(sender=field)).address == address


@pytest.mark.parametrize(
    "save",
    [
        lambda raw: raw.replace(b"\r\n", b"\n"),
        lambda raw: b"\xef\xbb\xbf" + raw,
        lambda raw: b"From kim@partner.example Sat Jan  2 10:00:00 2027\r\n" + raw,
        bytes.upper,
    ],
)
def test_a_saved_message_has_the_same_proof(save):
    clean, saved = origin(arrived()), origin(save(arrived()))
    assert (saved.sender, saved.network, saved.check) == (clean.sender, clean.network, Check.PASSED)


_PIECES = st.sampled_from(
    [
        *(each.encode() for each in (results(PASS), received(HOME), received(RELAY), INTO_MAILBOX)),
        *(b"From: ", b"To: ", b"Date: ", b"References: ", b"X-Spam: No\r\n", b"\r\n", b"\t", b"("),
        KIM.encode(),
    ]
)


@given(st.lists(_PIECES | st.binary(max_size=8), max_size=12).map(b"".join))
def test_nothing_below_our_own_received_changes_the_proof(forged):
    found = origin(received(AWAY).encode() + b"X-Mailer: 1\r\n" + forged + written())
    assert (found.hop.client, found.check) == (AWAY, Check.NONE)
    keys = [*reply_keys(found, found.sender), *bounce_keys(found), key_of(found.sender)]
    keys += sent.recipients if (sent := sent_of(found.header, 0)) else []
    assert {len(key) for key in keys} == {8}
