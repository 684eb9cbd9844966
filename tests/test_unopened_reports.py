"""A user's report is never learned as spam itself. An outsider's spam can always be learned."""

import base64

import pytest

from bayesmilter import lesson
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.sources import spool
from tests import mail
from tests.kit import Site, exchange
from tests.person import FILED, Person
from tests.senders import AWAY, received
from tests.servers.basics import HOST, free_port
from tests.servers.daemon import Daemon, run
from tests.servers.dovecot import Dovecot

REASON = "no attached message that can be opened"
OUTLOOK_FILE = 'application/vnd.ms-outlook; name="You won.msg"'
CONTAINER_TYPES = [
    OUTLOOK_FILE,
    "application/octet-stream; name=SPAM.MSG",
    'application/octet-stream; name="=?utf-8?b?w6kubXNn?="',
    "application/ms-tnef; name=winmail.dat",
    "application/x-zip-compressed",
    "application/octet-stream; name=spam.7z",
    "application/pkcs7-mime",
    "message/global",
]
LOGGED_IN = received(AWAY, protocol="ESMTPSA").encode()
EXTERNAL = FILED + received(AWAY).encode()


def compose_report(
    content_type=OUTLOOK_FILE,
    content=b"\xd0\xcf\x11\xe0",
    to="spam@example.org",
    sender="beate@example.org",
    subtype="mixed",
):
    body = (
        "--b\r\n\r\nThis one got through. Beate, Purchasing\r\n"
        f"--b\r\nContent-Type: {content_type}\r\nContent-Transfer-Encoding: base64\r\n\r\n"
        f"{base64.encodebytes(content).decode()}--b--"
    )
    headers = f"Content-Type: multipart/{subtype}; boundary=b\r\n"
    raw = mail.compose(body, "Suspicious mail", headers, sender, message_id="report")
    return raw.replace(b"To: anna@example.org", f"To: {to}".encode())


@pytest.mark.parametrize("content_type", CONTAINER_TYPES)
def test_a_container_is_refused_from_a_user_and_learned_from_an_outsider(site, content_type):
    report = compose_report(content_type, to="helpdesk@example.org")
    assert site.learn(SPAM, report, LOGGED_IN + report, user="anna") == ["refused"] * 2
    assert site.label_of(report) is None
    # From and To are forged, to look like a report.
    assert site.learn(SPAM, EXTERNAL + compose_report(content_type), user="anna") == ["learned"]


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (LOGGED_IN + compose_report(to="abuse@vendor.example"), "refused"),
        (compose_report("text/plain", mail.spam()), "refused"),
        (compose_report("image/png"), "refused"),
        (received(AWAY).encode() + compose_report(), "refused"),
        (compose_report("image/png", to="anna@example.org"), "learned"),
        (compose_report(sender="kim@sender.example", to="anna@example.org"), "learned"),
        (received(AWAY).encode() + compose_report(sender="kim@sender.example"), "learned"),
        (received(AWAY).encode() + compose_report(to="anna@example.org"), "learned"),
    ],
    ids=["login", "inline", "screenshot", "hosted", "internal", "no route", "trap", "archived"],
)
def test_a_report_is_recognized_by_its_route_and_addresses(site, raw, expected):
    assert site.learn(SPAM, raw, user="anna") == [expected]


@pytest.mark.parametrize(
    ("content_type", "subtype"),
    [("Message/Rfc822", "mixed"), ("a/b; name=SPAM.EML", "mixed"), ("message/rfc822", "signed")],
)
def test_an_attached_message_is_learned_in_any_spelling(site, content_type, subtype):
    report = compose_report(content_type, mail.spam(), subtype=subtype)
    site.learn(SPAM, report, user="anna")
    assert (site.label_of(mail.spam()), site.label_of(report)) == (SPAM, None)


def test_a_report_past_the_cpu_limit_is_refused_whole(site, monkeypatch, caplog):
    monkeypatch.setattr(lesson, "_MAX_FORWARDED_CPU_SECONDS", 0)
    assert site.learn(SPAM, compose_report("message/rfc822", mail.spam())) == ["refused"]
    assert "CPU time" in caplog.text
    assert site.totals() == {"spam": 60, "ham": 60}


def test_other_votes_on_a_report_are_not_refused(site):
    assert site.learn(HAM, compose_report(), user="anna") == ["learned"]
    assert site.learn(None, compose_report(), user="anna") == ["forgotten"]


def test_learn_prints_the_reason(site):
    result = run("--store", site.url, "learn", "--spam", "-", stdin=compose_report())
    assert result.stdout == b"1 refused\n"
    assert REASON in result.stderr.decode()
    assert "<report@sender.example>" in result.stderr.decode()


def test_push_logs_the_reason(site, tmp_path, caplog):
    spool.leave(tmp_path / "spool", "spam", "anna", compose_report(), b"Junk")
    spool.drain(tmp_path / "spool", site.learner)
    assert (site.totals()["spam"], spool.waiting(tmp_path / "spool")) == (60, [])
    assert REASON in caplog.text


def test_tell_fails_with_a_data_error(site):
    port = free_port()
    request = b"TELL SPAMC/1.5\r\nMessage-class: spam\r\nSet: local\r\nUser: anna\r\n\r\n"
    with Daemon(f'[spamd]\nlisten = "{HOST}:{port}"\nallow_tell = true', site.url):
        assert b" 65 " in exchange(port, request + compose_report(), finish=True)
    assert site.label_of(compose_report()) is None


@pytest.mark.needs("dovecot")
def test_imap_logs_the_reason(caplog):
    with Dovecot() as dovecot:
        user = Person(dovecot, Site(""))
        user.look()
        user.put("INBOX", compose_report(), mail.spam())
        user.look()
        user.move("INBOX", "Junk")
        assert user.look() == {"spam": 1, "ham": 0}
    assert REASON in caplog.text
