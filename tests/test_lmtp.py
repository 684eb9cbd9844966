"""The LMTP proxy keeps the SMTP proxy's promises, for each recipient."""

import shutil
import socket
import threading

import pytest

from tests import mail
from tests.kit import Site, Smtp
from tests.senders import ANNA, BEN, CARLA, DEV
from tests.servers.basics import HOST, free_port
from tests.servers.daemon import Daemon, proxy_table
from tests.servers.sink import Sink

TERMS = '[junk]\naction = "reject"\nreject_odds = 10\n'
TERMS += f'[[recipients]]\nmatch = ["{DEV}"]\naction = "folder"\n'


@pytest.fixture(scope="module")
def port(shared_sink, trained_file, tmp_path_factory):
    """Ben is the only one for whom spam is ham."""
    site = Site(f"sqlite:///{shutil.copy(trained_file, tmp_path_factory.mktemp('lmtp'))}")
    site.learner.people.edit_list(BEN, ["@sender.example"], "allow", remove=False)
    port = free_port()
    with Daemon(proxy_table(port, shared_sink.port, "lmtp") + TERMS, site.url):
        yield port


def deliver(port, raw, *recipients):
    """Returns the codes for the message. The session must still be in step after them."""
    with Smtp(port, hello=b"LHLO") as client:
        client.say(b"MAIL FROM:<kim@sender.example>")
        taken = [to for to in recipients if client.say(f"RCPT TO:<{to}>".encode())[:1] == b"2"]
        assert client.say(b"DATA").startswith(b"354")
        stuffed = raw.replace(b"\r\n.", b"\r\n..")
        replies = [client.say(stuffed + b"."), *(client.reply() for _ in taken[1:])]
        assert client.say(b"VRFY x").startswith(b"252")
    return [int(reply[:3]) for reply in replies]


def stored(sink):
    return [
        (line[9:-1].decode(), mail.verdict_of(each.raw))
        for each in sink.deliveries
        for line in each.commands[1:]
    ]


@pytest.mark.parametrize("filler", [0, 60_000], ids=["small", "past what is scanned"])
def test_each_mailbox_gets_its_own_header_and_folder_and_every_byte(port, sink, filler):
    raw = mail.spam() + b".\r\n" + (b".." + b" " * 96 + b"\r\n") * filler
    forged = b"X-Spam: No\r\n" + raw
    assert deliver(port, forged, ANNA, BEN, DEV, ANNA) == [250] * 4
    assert stored(sink) == [
        (ANNA, "spam"),
        ("dev+Junk@example.org", "spam"),
        (ANNA, "spam"),
        (BEN, "ham"),
    ]
    assert [mail.without_our_headers(each.raw) for each in sink.deliveries] == [raw, raw]


def test_people_who_agree_share_one_transaction(port, sink):
    assert deliver(port, mail.ham(), ANNA, CARLA, DEV) == [250] * 3
    assert len(sink.deliveries) == 1


def test_case_26_one_refusal_loses_no_other(port, sink):
    def answer(line):
        if b"nobody" in line or b"+Junk" in line:
            return b"550 5.1.1 Unknown"
        return b"452 4.2.2 Full" if line == f". RCPT TO:<{CARLA}>".encode() else None

    sink.answer = answer
    codes = deliver(port, mail.spam(), "nobody@example.org", CARLA, BEN, DEV, ANNA)
    assert codes == [452, 250, 250, 250]
    assert stored(sink) == [(DEV, "spam"), (ANNA, "spam"), (BEN, "ham")]


@pytest.mark.parametrize(
    ("at", "fault", "codes"),
    [
        (f". RCPT TO:<{CARLA}>", Sink.HANG_UP, [250, 250, 451]),
        (f". RCPT TO:<{BEN}>", b"nonsense", [250, 451, 250]),
        ("DATA", b"452 4.3.0 Later", [452, 452, 452]),
        ("DATA", Sink.HANG_UP, [451, 451, 451]),
        ("RSET", Sink.HANG_UP, [250, 250, 250]),
    ],
)
def test_only_those_whom_the_store_has_confirmed_get_250(port, sink, at, fault, codes):
    sink.answer = lambda line: fault if line == at.encode() else None
    recipients = ANNA, BEN, CARLA
    assert deliver(port, mail.spam(), *recipients) == codes
    confirmed = {to for to, code in zip(recipients, codes, strict=True) if code == 250}
    assert {to for to, _ in stored(sink)} == confirmed


def test_a_recipient_who_is_refused_the_second_time_gets_that_reply(port, sink):
    seen = []

    def answer(line):
        seen.append(line)
        return b"450 4.2.0 Busy" if BEN.encode() in line and seen.count(line) > 1 else None

    sink.answer = answer
    assert deliver(port, mail.spam(), BEN, ANNA) == [450, 250]
    assert stored(sink) == [(ANNA, "spam")]


def test_with_the_store_away_it_offers_nothing(port, sink):
    sink.answer = lambda line: Sink.HANG_UP
    with Smtp(port, hello=b"LHLO") as client:
        assert client.offer.startswith(b"451")


@pytest.mark.parametrize(
    ("top", "is_judged"),
    [
        ("Received: by mx.example.org (Postfix, from userid 0)\r\n\tid 4F2A\r\n", False),
        ("Received: by mx.example.org (Postfix, from userid 8)\r\nReceived: from a\r\n", True),
        (f"Received: from a (a [{HOST}])\r\n\tby mx (Postfix) with ESMTPSA id 4F2A\r\n", False),
        (f"Received: from a (a [{HOST}])\r\n\tby mx (Postfix) with ESMTPS id 4F2A\r\n", True),
    ],
)
def test_the_sites_own_mail_is_not_judged(port, sink, top, is_judged):
    assert deliver(port, top.encode() + mail.spam(), ANNA) == [250]
    assert (b"X-Spam: Yes" in sink.take().raw) == is_judged


def test_offers_the_extensions_that_rfc_2033_requires(port, sink):
    sink.extensions = ()
    with Smtp(port, hello=b"LHLO") as client:
        offered = {line[4:] for line in client.offer.splitlines()}
    assert offered >= {b"PIPELINING", b"ENHANCEDSTATUSCODES", b"8BITMIME", b"SMTPUTF8"}


def test_every_reply_has_its_code_and_an_enhanced_status_code(port, sink):
    sink.answer = lambda line: b"550 5.1.1 Unknown" if b"nobody" in line else None
    dialog = [
        (b"EHLO client.example", b"500 5.0.0 "),
        (b"HELO client.example", b"500 5.0.0 "),
        (b"DATA", b"503 5.5.1 "),
        (b"MAIL FROM:<>", b"250 "),
        (b"RCPT TO:<nobody@example.org>", b"550 5.1.1 "),
        (b"DATA", b"503 5.5.1 "),
        (b"NOOP", b"250 2.0.0 "),
        (b"QUIT", b"221 2.0.0 "),
    ]
    with Smtp(port, hello=b"LHLO") as client:
        for command, expected_prefix in dialog:
            assert client.say(command).startswith(expected_prefix), command


def test_pipelined_commands_keep_their_order_while_a_message_is_stored(port, sink):
    is_storing, may_reply = threading.Event(), threading.Event()

    def delay_first_reply(line):
        if line.startswith(b". "):
            is_storing.set()
            may_reply.wait(30)

    sink.answer = delay_first_reply
    with Smtp(port, hello=b"LHLO") as client:
        client.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.socket.sendall(f"MAIL FROM:<>\r\nRCPT TO:<{ANNA}>\r\nDATA\r\n".encode())
        assert [client.reply()[:3] for _ in range(3)] == [b"250", b"250", b"354"]
        client.socket.sendall(mail.ham(1) + b".\r\nRSET\r\nMAIL FR")
        assert is_storing.wait(30)
        client.socket.sendall(f"OM:<>\r\nRCPT TO:<{BEN}>\r\nDATA\r\n".encode())
        may_reply.set()
        assert [client.reply()[:3] for _ in range(5)] == [b"250"] * 4 + [b"354"]
        assert client.say(mail.ham(2) + b".").startswith(b"250")
    assert stored(sink) == [(ANNA, "ham"), (BEN, "ham")]


def test_large_burst_of_store_replies_reaches_the_right_recipients(port, sink):
    """The store writes all 2 MB at once, as its reply to the first recipient."""
    recipients = [f"user{index}@example.org" for index in range(500)]
    expected_codes = [250 if index % 3 else 452 for index in range(len(recipients))]
    burst = b"\r\n".join(b"%d %s" % (code, b"x" * 4000) for code in expected_codes)
    first_line = f". RCPT TO:<{recipients[0]}>".encode()
    sink.answer = lambda line: burst if line == first_line else None
    assert deliver(port, mail.ham(), *recipients) == expected_codes


def test_thirty_thousand_forged_headers_are_removed(port, sink):
    raw = mail.spam()
    forged = b"X-Spam: No\r\nX-Spam-Handoff: AAAA\r\n" * 15_000
    assert deliver(port, raw.replace(b"\r\n\r\n", b"\r\n" + forged + b"\r\n", 1), ANNA) == [250]
    delivered = sink.take().raw
    assert (delivered.count(b"X-Spam: "), mail.without_our_headers(delivered)) == (1, raw)
