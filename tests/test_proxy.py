"""The proxy, between an exact client and a recording next hop."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmilter.gateways.smtp_wire import DataStream
from tests import mail
from tests.awkward import AWKWARD
from tests.kit import Smtp, send
from tests.servers.basics import free_port, wait_for
from tests.servers.daemon import Daemon, proxy_table
from tests.servers.sink import Sink

FROM = b"MAIL FROM:<kim@sender.example>"


def proxy(next_hop, store, more=""):
    port = free_port()
    daemon = Daemon(
        f"[daemon]\nworkers = 1\n{proxy_table(port, next_hop)}{more}",
        store,
    )
    daemon.port = port
    return daemon


@pytest.fixture(scope="module")
def daemon(shared_sink, trained_url):
    with proxy(shared_sink.port, trained_url) as running:
        yield running


def test_cases_24_and_27_the_envelope_passes_as_typed(daemon, sink):
    sender = b"mail from:<> SIZE=20785 BODY=8BITMIME SMTPUTF8 RET=hdrs ENVID=Ab+2Bc AUTH=<>"
    recipients = [
        b'Rcpt To:<"a b"@example.org.> NOTIFY=success ORCPT=rfc822;A@b',
        "RCPT TO:<用户@例子.example>".encode(),
    ]
    assert send(daemon.port, mail.ham(), sender, recipients).startswith(
        b"250 2.0.0 Ok: queued as SINK"
    )
    assert sink.take().commands == [sender, *recipients]


def test_case_24_only_what_the_next_hop_offers_is_offered(daemon, sink):
    sink.extensions = [b"8BITMIME", b"CHUNKING", b"SIZE 5000"]
    sink.answer = lambda line: b"SMTPUTF8" in line and b"555 5.5.4 Unsupported option"
    with Smtp(daemon.port) as client:
        assert [line[4:8] for line in client.offer.splitlines()[1:]] == [b"8BIT", b"SIZE", b"XFOR"]
        assert client.say(FROM + b" SMTPUTF8") == b"555 5.5.4 Unsupported option\r\n"


def test_many_messages_share_a_connection_each_with_its_own_xforward(daemon, sink):
    with Smtp(daemon.port) as client:
        client.say(b"XFORWARD NAME=a.example ADDR=192.0.2.1 SOURCE=REMOTE")
        client.say(b"XFORWARD HELO=a+20b")
        client.send(mail.spam())
        client.say(FROM)
        client.say(b"RSET")
        client.send(mail.ham())
    first, second = sink.take(), sink.take()
    assert first.commands[0] == b"XFORWARD NAME=a.example ADDR=192.0.2.1 HELO=a+20b"
    assert second.commands[0] == FROM
    assert [mail.verdict_of(each.raw) for each in (first, second)] == ["spam", "ham"]


def test_messages_that_arrive_at_once_each_get_their_own_verdict(daemon, sink):
    expected = {mail.message(n % 2, f"crowd {n}"): ("ham", "spam")[n % 2] for n in range(200)}
    with ThreadPoolExecutor(50) as pool:
        list(pool.map(lambda raw: send(daemon.port, raw), expected))
    delivered = [each.raw for each in sink.deliveries]
    assert {mail.without_our_headers(raw): mail.verdict_of(raw) for raw in delivered} == expected


def test_commands_sent_behind_the_final_dot_are_kept(daemon, sink):
    with Smtp(daemon.port) as client:
        client.begin()
        client.socket.sendall(mail.ham() + b".\r\nNOOP\r\nQUIT\r\n")
        assert [client.reply()[:3] for _ in range(3)] == [b"250", b"250", b"221"]


def test_case_26_one_refused_recipient_loses_no_other(daemon, sink):
    sink.answer = lambda line: b"nobody" in line and b"550-5.1.1 Unknown\r\n550 5.1.1 user"
    with Smtp(daemon.port) as client:
        client.say(FROM)
        assert (
            client.say(b"RCPT TO:<nobody@example.org>")
            == b"550-5.1.1 Unknown\r\n550 5.1.1 user\r\n"
        )
        client.say(b"RCPT TO:<anna@example.org>")
        client.say(b"DATA")
        assert client.say(mail.ham() + b".").startswith(b"250")
    assert sink.take().commands == [FROM, b"RCPT TO:<anna@example.org>"]


@pytest.mark.parametrize(
    "raw",
    [
        mail.compose("x" * 1_000_000, "y" * 5000),
        b"Subject: \xa6\xff\r\nReferences:\r\n\t<a@b>  \r\n   <c@d>\r\n\r\n\x00\xfe\r\n\r\n\r\n",
        mail.compose(".\r\n..\r\n.leading\r\nbare\nLF and bare\rCR\r\nX-Spam: Yes"),
        mail.compose((b"." + b"z" * 70 + b"\r\n") * 350_000),
        b"Subject: only a header\r\n",
        b"",
    ],
    ids=["case 21", "cases 20 and 23", "case 22", "25 MB", "no body", "empty"],
)
def test_bytes_arrive_as_sent(daemon, sink, raw):
    assert send(daemon.port, raw).startswith(b"250")
    delivered = sink.take().raw
    assert delivered.startswith(b"X-Spam: ")
    assert delivered[delivered.index(b"\n", delivered.index(b"X-Spam-Status")) + 1 :] == raw


def test_removing_a_forged_last_line_leaves_the_end_of_data_whole(daemon, sink):
    assert send(daemon.port, b"Subject: no body\nX-Spam: No\r\n").startswith(b"250")
    assert mail.without_our_headers(sink.take().raw) == b"Subject: no body\r\n"


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_mail_is_delivered_intact(daemon, sink, name):
    raw = AWKWARD[name]()
    assert send(daemon.port, raw).startswith(b"250")
    delivered = sink.take().raw
    assert mail.verdict_of(delivered) == "spam"
    assert delivered.endswith(raw)


@pytest.mark.parametrize(
    "ending", [b"\n.\n", b"\n.\r\n", b"\r\n.\n", b"\r.\r", b"\r.\r\n", b"\r\n.\r\r\n"]
)
def test_case_22_no_line_ending_makes_two_messages(daemon, sink, ending):
    smuggled = b"MAIL FROM:<ceo@example.org>\r\nRCPT TO:<anna@example.org>\r\nDATA\r\nsecond"
    with Smtp(daemon.port) as client:
        client.begin()
        assert client.say(b"Subject: x\r\n\r\nfirst" + ending + smuggled + b"\r\n.").startswith(
            b"250"
        )
    assert [smuggled in each.raw for each in sink.deliveries] == [True]


@given(
    st.lists(st.sampled_from([b"\r", b"\n", b".", b"a", b"\r\n"]), max_size=25).map(b"".join),
    st.integers(1, 9),
)
def test_the_data_stream_is_the_same_however_it_is_cut(content, step):
    wire = content + b"\r\n.\r\nQUIT"
    whole, pieces = DataStream(), DataStream()
    passed, start = b"", 0
    while pieces.surplus is None:
        passed += pieces.feed(wire[start : start + step])
        start += step
    assert passed == whole.feed(wire)
    assert pieces.surplus + wire[start:] == whole.surplus
    assert b"." not in passed.replace(b"\r", b"\n").split(b"\n")


def test_case_25_forged_headers_are_removed(daemon, sink):
    forged = "x-spam: No\r\nX-SPAM-FLAG : NO\r\nX-Spam-Status: No,\r\n\tscore=-9\r\nX-Spam: No\r\n"
    send(daemon.port, mail.spam(headers=forged))
    send(daemon.port, mail.spam())
    assert sink.take().raw == sink.take().raw


@pytest.mark.parametrize(
    ("moment", "misdeed", "reply"),
    [
        (b"", b"554 No service", b"451"),
        (b"MAIL", Sink.HANG_UP, b"451"),
        (b"MAIL", b"HTTP/1.1 400 Bad Request", b"451"),
        (b"RCPT", Sink.HANG_UP, b"451"),
        (b"DATA", b"250 But no go-ahead", b"451"),
        (b".", Sink.HANG_UP, b"451"),
        (b".", b"452 4.3.1 Disk full", b"452 4.3.1 Disk full"),
        (b".", b"554 5.7.1 Its own policy", b"554 5.7.1 Its own policy"),
    ],
)
def test_no_250_without_the_next_hops(daemon, sink, moment, misdeed, reply):
    sink.answer = lambda line: line[:4] == moment and misdeed
    with Smtp(daemon.port) as client:
        assert client.send(mail.ham()).startswith(reply)
        sink.answer = lambda line: None
        client.say(b"RSET")
        assert client.send(mail.ham("second")).startswith(b"250")
    assert [mail.without_our_headers(each.raw) for each in sink.deliveries] == [mail.ham("second")]


def test_a_next_hop_that_drops_mid_data_defers(daemon, sink):
    sink.drops_data = lambda: True
    assert send(daemon.port, mail.compose("line\r\n" * 2_000_000)).startswith(b"451")


def test_a_client_that_vanishes_mid_data_delivers_nothing(daemon, sink):
    with Smtp(daemon.port) as client:
        client.begin()
        client.socket.sendall(mail.compose("line\r\n" * 1_000_000))
    send(daemon.port, mail.ham())
    assert [mail.without_our_headers(each.raw) for each in sink.deliveries] == [mail.ham()]


def test_a_next_hop_that_gave_up_on_a_slow_client_is_asked_again(daemon, sink):
    with Smtp(daemon.port) as client:
        sink.answer = lambda line: line.startswith(b"RCPT") and b"250 Ok\r\n421 4.4.2 Timeout"
        client.begin()
        sink.answer = lambda line: None
        assert client.say(mail.ham() + b".").startswith(b"250")
    assert sink.take().commands == [FROM, b"RCPT TO:<anna@example.org>"]


def test_a_dead_next_hop_defers(trained_url):
    with proxy(free_port(), trained_url) as running:
        assert send(running.port, mail.ham()).startswith(b"451")


def test_strangers_surplus_and_silent_clients_are_turned_away(sink, trained_url):
    limits = 'allow = ["127.0.0.1"]\nmax_connections = 1\ntimeout_seconds = 1\n'
    with proxy(sink.port, trained_url, limits) as running:
        with Smtp(running.port, source="127.0.0.2") as stranger:
            assert stranger.greeting.startswith(b"421")
        with Smtp(running.port) as silent, Smtp(running.port) as surplus:
            assert surplus.greeting.startswith(b"421")
            silent.begin()
            assert silent.reply() == b""
        with Smtp(running.port) as trickling:
            trickling.begin()
            with pytest.raises(ConnectionError):
                wait_for(lambda: trickling.socket.sendall(b"x"), pause=0.1)


def test_with_no_postfix_to_ask_folder_only_marks(sink, trained_url, tmp_path):
    settings = f'[junk]\naction = "folder"\n[site]\npostfix = "{tmp_path}"'
    with proxy(sink.port, trained_url, settings) as running:
        send(running.port, mail.spam(), FROM, [b"RCPT TO:<anna@example.org>"])
        assert "spam is only marked" in running.log
    assert sink.take().commands == [FROM, b"RCPT TO:<anna@example.org>"]


def test_reject_needs_its_own_higher_threshold(sink, site):
    score = site.judge(mail.spam()).score
    for reject_odds, reply in ((2.7 ** (score - 1), b"550 5.7.1"), (2.8 ** (score + 1), b"250")):
        with proxy(
            sink.port, site.url, f'[junk]\naction = "reject"\nreject_odds = {reject_odds}'
        ) as running:
            assert send(running.port, mail.spam()).startswith(reply)
    assert [mail.verdict_of(each.raw) for each in sink.deliveries] == ["spam"]
