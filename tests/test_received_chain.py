"""Which client the Received headers identify, and whether a message counts as internal."""

from pathlib import Path

import pytest

from bayesmilter import config
from bayesmilter.delivery import Delivery
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.origin import Origin
from bayesmilter.settings import ProxySettings, Settings
from tests import mail
from tests.kit import Site
from tests.senders import AWAY, BY_WORDS, HOME, outcome, received, write, written
from tests.test_mail_files import FILED, enclosing

PROVIDER = "198.51.100.10"
RELAYS = f'[site]\nrelays = ["127.0.0.1", "{PROVIDER}"]\n'
LOOPBACK = received("127.0.0.1")
LMTP_TLS = (
    "Received: from mx.example.org ([127.0.0.1])\r\n"
    "\t(using TLSv1.3 with cipher TLS_AES_256_GCM_SHA384 (256/256 bits))\r\n"
    "\tby imap.example.org with LMTPS\r\n\tid AbC\r\n"
)
GMAIL = "Received: by 2002:a05:6a10:d00b:b0:5f1:7a3c:91e2 with SMTP id c11csp1;\r\n"
QMAIL = "Received: (qmail 4711 invoked from network); 5 Jan 2027 10:00:02 -0000\r\n"
SENDMAIL = "Received: by mx.example.org (Postfix, from userid 1000)\r\n\tid 5B\r\n"
FETCHMAIL = f"Received: from imap.example [{PROVIDER}]\r\n\tby mx with IMAP (fetchmail-6.4.37)\r\n"
GETMAIL = f"Received: from imap.example ({PROVIDER}:993) by mx with IMAP4-SSL\r\n  getmail6\r\n"


def parse_origin(headers, tables=""):
    return Origin(Delivery(headers.encode() + written()), config.parse(tables, Path("toml")))


def wrap_first_line(header, line_length=990):
    """Wrap as Postfix's LMTP client does."""
    line, _, continuation = header.partition("\r\n")
    chunks = [line[start : start + line_length] for start in range(0, len(line), line_length)]
    return "\r\n ".join(chunks) + f"\r\n{continuation}"


@pytest.mark.parametrize(
    ("top", "tables"),
    [
        (LMTP_TLS, ""),
        (f"X-Original-To: a@b\r\nDelivered-To: a@b\r\nReturn-Path: <a@b>\r\n{LMTP_TLS}", ""),
        (GMAIL, ""),
        (QMAIL, ""),
        (GMAIL + received(PROVIDER), RELAYS),
        (SENDMAIL, RELAYS),
        (LOOPBACK + FETCHMAIL, RELAYS),
        (LMTP_TLS + SENDMAIL + FETCHMAIL + LMTP_TLS, RELAYS),
        (LOOPBACK + FETCHMAIL + GMAIL, RELAYS),
        (GETMAIL, RELAYS),
    ],
    ids=lambda value: value[:30],
)
def test_walk_skips_only_trusted_headers(top, tables):
    assert parse_origin(top + received(HOME), tables).hop.client == HOME
    assert parse_origin(top + received(AWAY) + top + received(HOME), tables).hop.client == AWAY


@pytest.mark.parametrize("top", [SENDMAIL, FETCHMAIL, GETMAIL])
def test_walk_stops_at_a_host_that_is_not_in_relays(top):
    assert parse_origin(top + received(HOME)).network == 0


@pytest.mark.parametrize("top", [LOOPBACK + FETCHMAIL, SENDMAIL + GETMAIL])
def test_correspondent_is_recognized_in_retrieved_mail(site, top):
    site = Site(site.url, tables=RELAYS)
    write(site)
    site.learn(HAM, received(HOME).encode() + written(HAM))
    assert outcome(site, (top + received(HOME)).encode() + written()) == ("ham", "correspondent")
    assert outcome(site, (top + received(AWAY)).encode() + written()) == BY_WORDS


def test_login_at_the_provider_does_not_exempt_retrieved_mail(site):
    raw = (LOOPBACK + FETCHMAIL + received(AWAY, protocol="ESMTPSA")).encode() + written()
    assert outcome(Site(site.url, tables=RELAYS), raw, has_servers_received=True) == BY_WORDS


def test_return_from_the_proxy_is_passed_after_the_lmtp_proxy_moved_our_header():
    raw = f"{LMTP_TLS}X-Spam: No\r\n{LOOPBACK}{received(HOME)}".encode() + written()
    assert Origin(Delivery(raw), Settings(proxy=ProxySettings())).hop.client == HOME


def test_all_loopback_addresses_are_private_but_keep_their_tokens():
    origin = parse_origin(received("127.0.1.1"))
    assert (origin.network, origin.is_internal) == (0, True)
    assert origin.route_tokens.known == ["127.0.1", "127.0", "no name"]


@pytest.mark.parametrize("helo_length", [960, 975, 985, 1100, 2040])
def test_long_helo_does_not_hide_the_client(helo_length):
    header = received(AWAY, helo="a" * helo_length)
    assert parse_origin(header).hop.client == AWAY
    assert parse_origin(LMTP_TLS + wrap_first_line(header)).hop.client == AWAY


@pytest.mark.parametrize(
    "headers",
    [
        received(AWAY, helo="a" * 1100),
        received(AWAY, helo="a" * 10_000),
        received("unknown"),
        received("10.0.0.1") + received("unknown"),
        received("127.0.1.1") + received(AWAY),
        SENDMAIL + received(AWAY),
        GMAIL + received(AWAY),
        LOOPBACK + FETCHMAIL + received(AWAY),
    ],
    ids=lambda value: value[-70:],
)
def test_message_attached_by_an_external_sender_is_not_learned(site, headers):
    site.learn(SPAM, FILED + headers.encode() + enclosing([mail.ham("victim")]), user="anna")
    assert site.label_of(mail.ham("victim")) is None


@pytest.mark.parametrize(
    "headers",
    [
        "",
        SENDMAIL,
        LOOPBACK + received("10.0.0.1"),
        LOOPBACK + SENDMAIL,
        LOOPBACK + "Received: from localhost by mx.example.org\r\n\twith SpamAssassin (4.0)\r\n",
        received(AWAY, protocol="ESMTPSA"),
    ],
    ids=lambda value: value[-70:],
)
def test_message_attached_by_an_internal_sender_is_learned(site, headers):
    site.learn(SPAM, FILED + headers.encode() + enclosing([mail.spam("report")]), user="anna")
    assert site.label_of(mail.spam("report")) == SPAM
