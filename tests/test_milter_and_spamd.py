"""The milter's and spamd's own protocols."""

import io
import re
import struct
import subprocess
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmilter.gateways.milter_wire import Envelope, MilterSession, packet
from bayesmilter.gateways.spamd_wire import RequestReader, scoring_reply
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.verdict import Verdict
from bench import fuzz, load
from tests import mail
from tests.kit import exchange
from tests.servers.basics import HOST, free_port, program
from tests.servers.daemon import Daemon, proxy_table

NEGOTIATION = packet(b"O", struct.pack(">III", 6, 0x1FF, 0x1FFFFF))
MESSAGE = (
    packet(b"M", b"<>\0")
    + packet(b"L", b"Subject\0hi\n there\0")
    + packet(b"B", b"body\r\n")
    + packet(b"E")
)


@pytest.fixture(scope="module")
def daemon(trained_url):
    milter, spamd = free_port(), free_port()
    settings = "".join(
        f'[{name}]\nlisten = "{HOST}:{port}"\ntimeout_seconds = 1\n'
        for name, port in (("milter", milter), ("spamd", spamd))
    )
    with Daemon(settings, trained_url) as running:
        running.milter, running.spamd = milter, spamd
        yield running


def spamc(where, *options, raw=b""):
    address = ["-d", HOST, "-p", str(where)] if isinstance(where, int) else ["-U", where]
    return subprocess.run(
        [program("spamc"), *address, "-x", *options], input=raw, capture_output=True
    )


@pytest.mark.parametrize("step", [1, 7, 1000])
def test_a_milter_session_answers_only_negotiation_and_the_end(step):
    wire, session = NEGOTIATION + MESSAGE + packet(b"A") * 2 + MESSAGE, MilterSession("X-Spam")
    events = [
        event for at in range(0, len(wire), step) for event in session.feed(wire[at : at + step])
    ]
    assert [type(event) for event in events] == [bytes, Envelope, Envelope]
    assert events[1].raw == events[2].raw == b"Subject: hi\n there\r\n\r\nbody\r\n"


def test_a_server_that_cannot_skip_replies_gets_every_one():
    events = list(
        MilterSession("X-Spam").feed(packet(b"O", struct.pack(">III", 6, 0x1FF, 0)) + MESSAGE)
    )
    assert events[1:4] == [packet(b"c")] * 3


@pytest.mark.parametrize(
    "junk",
    [
        b"",
        b"GET / HTTP/1.1\r\n\r\n",
        struct.pack(">I", 700 << 20) + b"O",
        NEGOTIATION + b"\0\0\0\0\0",
    ],
)
def test_case_28_junk_closes_one_connection_only(daemon, junk):
    children = daemon.children()
    assert b"X-Spam" not in exchange(daemon.milter, junk) + exchange(daemon.spamd, junk)
    assert b"X-Spam-Status" in exchange(daemon.milter, NEGOTIATION + MESSAGE + packet(b"Q"))
    assert daemon.children() == children


def test_a_client_that_does_not_wait_gets_its_replies_in_order(daemon):
    def message(raw):
        return packet(b"M", b"<>\0") + packet(b"B", raw) + packet(b"E")

    large = message(mail.text(SPAM, 1).encode() * 1000)
    small = message(mail.text(HAM, 1).encode())
    replies = exchange(daemon.milter, NEGOTIATION + large + small + large, finish=True)
    assert re.findall(rb"X-Spam\0(\w+)", replies) == [b"Yes", b"No", b"Yes"]


def test_a_message_past_the_scan_limit_is_judged_by_its_start(daemon):
    load.drive(
        load.Milter, daemon.milter, [mail.spam() + b"x" * 9_000_000, mail.ham()], connections=1
    )
    assert [line.split()[2] for line in daemon.log.splitlines()[-2:]] == [
        "verdict=spam",
        "verdict=ham",
    ]


@pytest.mark.needs("spamc")
def test_spamc_scores(daemon, site):
    spam, ham = mail.spam(), mail.ham()
    score = f"{site.judge(spam).score:.1f}/2.2\n".encode()
    assert spamc(daemon.spamd, "-K").returncode == 0
    assert [spamc(daemon.spamd, "-c", raw=raw).returncode for raw in (spam, ham)] == [1, 0]
    assert spamc(daemon.spamd, "-c", raw=spam).stdout == score
    assert spamc(daemon.spamd, "-y", raw=spam).stdout == b"BAYES_SPAM"
    assert spamc(daemon.spamd, "-r", raw=spam).stdout.startswith(score + b"bayesmilter: spam")
    assert spamc(daemon.spamd, "-r", raw=ham).stdout == b""
    assert b"bayesmilter: ham" in spamc(daemon.spamd, "-R", raw=ham).stdout


@pytest.mark.needs("spamc")
@pytest.mark.parametrize("options", [[], ["--headers"]])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_spamc_marks_mail(daemon, options, newline):
    marked = spamc(
        daemon.spamd, *options, raw=mail.spam(headers="X-Spam: No\r\n").replace(b"\r\n", newline)
    ).stdout
    assert marked.startswith(b"X-Spam: Yes" + newline)
    assert mail.without_our_headers(marked) == mail.spam().replace(b"\r\n", newline)


def test_exims_request_gets_the_reply_that_exim_parses(daemon):
    request = b"REPORT SPAMC/1.2\r\nUser: nobody\r\nContent-length: %d\r\n\r\n%s" % (
        len(mail.spam()),
        mail.spam(),
    )
    assert exchange(daemon.spamd, request, finish=True).startswith(
        b"SPAMD/1.1 0 EX_OK\r\nSpam: True ; "
    )


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (b"CHECK SPAMC/1.5\r\n\r\nSubject: no length\r\n", b"0"),
        (b"CHECK SPAMC/1.5\r\nCompress: zlib\r\n\r\n" + zlib.compress(mail.spam()), b"0"),
        (b"CHECK SPAMC/1.5\r\nContent-length: 99\r\n\r\nshort", b"76"),
        (b"CHECK SPAMC/1.5\r\nContent-length: 999999999\r\n\r\n", b"75"),
        (b"TELL SPAMC/1.5\r\nMessage-class: spam\r\nSet: local\r\n\r\nover TCP", b"77"),
    ],
)
def test_spamd_statuses(daemon, request_, status):
    assert exchange(daemon.spamd, request_, finish=True).split()[1] == status


@pytest.mark.needs("spamc")
def test_tell_needs_a_private_socket(site, tmp_path):
    path = tmp_path / "s"
    with Daemon(f'[spamd]\nlisten = "unix:{path}"', site.url):
        for kind, label in (("spam", SPAM), ("ham", HAM), ("forget", None)):
            assert b"successfully" in spamc(path, "-u", "anna", "-L", kind, raw=mail.spam()).stdout
            assert b"already" in spamc(path, "-u", "anna", "-L", kind, raw=mail.spam()).stdout
            assert site.label_of(mail.spam()) == label
        path.chmod(0o666)
        assert spamc(path, "-L", "spam", raw=mail.spam()).returncode != 0
        assert site.label_of(mail.spam()) is None


def test_spamd_discards_what_follows_a_compressed_message():
    message, padding = io.BytesIO(), bytes(64 << 10)
    reader = RequestReader(message)
    reader.feed(b"CHECK SPAMC/1.5\r\nCompress: zlib\r\n\r\n" + zlib.compress(mail.spam()))
    tracemalloc.start()
    try:
        for _ in range(100):
            reader.feed(padding)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10 * len(padding)
    assert reader.feed(b"").size == len(mail.spam())
    assert message.read() == mail.spam()


def test_spamd_holds_no_large_message_in_memory(trained_url):
    port, raw = free_port(), mail.spam(headers="X-Spam: No\r\n") + (b"x" * 98 + b"\r\n") * 200_000
    request = b"PROCESS SPAMC/1.5\r\nContent-length: %d\r\n\r\n%s" % (len(raw), raw)

    def returns_whole(_):
        head, _, marked = exchange(port, request).partition(b"\r\n\r\n")
        assert b"Content-length: %d\r\n" % len(marked) in head
        return marked.startswith(b"X-Spam: Yes") and marked.endswith(
            raw.partition(b"X-Spam: No\r\n")[2]
        )

    settings = f'[spamd]\nlisten = "{HOST}:{port}"\n[daemon]\nworkers = 1'
    with Daemon(settings, trained_url) as daemon, ThreadPoolExecutor(40) as clients:
        worker = daemon.children()[0]
        before = load.megabytes(worker, "VmHWM")
        assert all(clients.map(returns_whole, range(40)))
        assert load.megabytes(worker, "VmHWM") - before < 80


@pytest.mark.parametrize("protocol", [load.Milter, load.Smtp])
def test_nor_do_the_milter_and_the_proxy_though_they_read_past_a_photo(trained_url, sink, protocol):
    photo = "--b\r\nContent-Type: image/jpeg\r\n\r\n" + ("x" * 98 + "\r\n") * 35_000
    parts = f"{photo}--b\r\n\r\n{mail.text(SPAM, 1)}\r\n{photo}--b--"
    raw = mail.compose(parts, headers="Content-Type: multipart/mixed; boundary=b\r\n")
    port = free_port()
    settings = (
        proxy_table(port, sink.port)
        if protocol is load.Smtp
        else f'[milter]\nlisten = "{HOST}:{port}"\n'
    )
    with Daemon(settings + "[daemon]\nworkers = 1", trained_url) as daemon:
        worker = daemon.children()[0]
        before = load.megabytes(worker, "VmHWM")
        load.drive(protocol, port, [raw] * 40, 40, per_connection=1)
        assert load.megabytes(worker, "VmHWM") - before < 120
        assert daemon.log.count("verdict=spam") == 40
    assert all(each.raw.endswith(raw) for each in sink.deliveries)


def test_a_spamd_request_is_the_same_byte_by_byte():
    wire, reader = b"CHECK SPAMC/1.5\r\nContent-length: 2\r\n\r\nhi", RequestReader(io.BytesIO())
    assert [reader.feed(bytes([byte])) for byte in wire] == [None] * (len(wire) - 1) + [
        RequestReader(io.BytesIO()).feed(wire)
    ]


@given(repeats=st.integers(0, 40_000), step=st.integers(500, 400_000), is_compressed=st.booleans())
def test_spamd_returns_a_message_whole_however_it_arrives(repeats, step, is_compressed):
    raw = mail.ham() + b"some more text\r\n" * repeats
    body = zlib.compress(raw) if is_compressed else raw
    head = b"PROCESS SPAMC/1.5\r\nContent-length: %d\r\n" % len(body)
    wire, message = head + b"Compress: zlib\r\n" * is_compressed + b"\r\n" + body, io.BytesIO()
    reader = RequestReader(message)
    *_, request = (reader.feed(wire[at : at + step]) for at in range(0, len(wire), step))
    reply = scoring_reply(request, message, Verdict("ham", -1, 2), "X-Spam") + message.read()
    head, _, marked = reply.partition(b"\r\n\r\n")
    assert b"Content-length: %d\r\n" % len(marked) in head
    assert mail.without_our_headers(marked) == raw


@pytest.mark.parametrize("name", fuzz.TARGETS)
@given(data=fuzz.create_input_strategy(max_fragment_count=12))
def test_the_fuzzers_checks_hold(name, data):
    fuzz.TARGETS[name](data)
