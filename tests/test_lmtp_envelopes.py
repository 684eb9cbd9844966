"""The LMTP proxy delivers envelopes that the store's own parser refuses."""

import pytest

from bayesmilter.gateways.lmtp_envelope import list_command_variants
from tests.kit import Smtp
from tests.servers.basics import HOST, free_port, wait_for
from tests.servers.daemon import Daemon, proxy_table
from tests.servers.dovecot import Dovecot
from tests.servers.postfix import Postfix

pytestmark = pytest.mark.needs("dovecot")

MESSAGE = "From: jö@bücher.example\r\nSubject: Grüße\r\n\r\nSchöne Grüße\r\n".encode()


@pytest.fixture(
    scope="module", params=["2.3", pytest.param("2.4", marks=pytest.mark.needs("dovecot root"))]
)
def dovecot(request):
    with Dovecot(version=request.param) as server:
        yield server


@pytest.fixture(scope="module")
def proxy_port(dovecot):
    port = free_port()
    with Daemon(proxy_table(port, dovecot.lmtp_port, "lmtp")):
        yield port


def read_mailbox(dovecot, user):
    return [path.read_bytes() for path in (dovecot.folder / "homes" / user).glob("Maildir/new/*")]


def deliver_message(port, sender, *recipients):
    """Return the first refusal, or else the reply to the message."""
    with Smtp(port, hello=b"LHLO") as client:
        assert b"250-SMTPUTF8\r\n" in client.offer
        rcpt_commands = [f"RCPT TO:{recipient}".encode() for recipient in recipients]
        return client.send(MESSAGE, f"MAIL FROM:{sender}".encode(), rcpt_commands)


@pytest.mark.parametrize(
    ("sender", "expected_return_paths"),
    [
        ("<kim@sender.example> BODY=8BITMIME SMTPUTF8", ["kim@sender.example"]),
        ("<kim@Bücher.example> smtputf8", ["kim@xn--bcher-kva.example"]),
        ("<kim@straße.example> SMTPUTF8", ["kim@xn--strae-oqa.example"]),
        ("<jö@sender.example> SMTPUTF8", ["", "jö@sender.example"]),
        ("<kim@a_b.example> BODY=BINARYMIME SIZE=9 AUTH=<> RET=HDRS X=1", ["kim@a_b.example"]),
        ('<"kim lee"@sender.example> X=1', ['"kim lee"@sender.example']),
        ("<kim lee@sender.example>", [""]),
        ("<kim@sender.example x>", [""]),
        ('<"kim\tlee"@sender.example>', [""]),
        ('<"kim\x01"@sender.example>', [""]),
    ],
)
def test_sender_becomes_an_equivalent_or_null(dovecot, proxy_port, sender, expected_return_paths):
    user = dovecot.new_user()
    assert deliver_message(proxy_port, sender, f"<{user}>").startswith(b"250")
    [stored] = read_mailbox(dovecot, user)
    assert stored.partition(b"\n")[0].decode() in [
        f"Return-Path: <{path}>" for path in expected_return_paths
    ]
    assert stored.endswith(MESSAGE.replace(b"\r\n", b"\n"))


@pytest.mark.parametrize(
    ("recipient", "domain"),
    [
        ("<NAME+grüße@example.org>", "example.org"),
        ('<"NAME+a\tb"@example.org>', "example.org"),
        ("<NAME@example.org.>", "example.org"),
        ("<NAME@bücher.example>", "xn--bcher-kva.example"),
        ("<NAME@☃.example>", "xn--n3h.example"),
        ("<NAME@example.org> ORCPT=utf-8;jö@example.org", "example.org"),
        ("<NAME@example.org> ORCPT=rfc822;a+20b@example.org NOTIFY=NEVER", "example.org"),
    ],
)
def test_recipient_reaches_the_same_mailbox(dovecot, proxy_port, recipient, domain):
    name = dovecot.new_user().partition("@")[0]
    assert deliver_message(proxy_port, "<>", recipient.replace("NAME", name)).startswith(b"250")
    assert len(read_mailbox(dovecot, f"{name}@{domain}")) == 1


def test_many_refused_forms_do_not_end_the_session(dovecot, proxy_port):
    recipients = [f'<"many{index}+\x01"@example.org>' for index in range(15)]
    assert deliver_message(proxy_port, "<>", *recipients).startswith(b"250")


def test_non_ascii_user_name_never_reaches_another_mailbox(dovecot, proxy_port):
    assert deliver_message(proxy_port, "<>", "<annaö@example.org>").startswith(b"550")


@pytest.mark.needs("postfix")
def test_postfix_delivers_smtputf8_mail(dovecot, proxy_port):
    user = dovecot.new_user()
    recipient = user.replace("@", "+grüße@")
    with Postfix(None, f"lmtp:inet:{HOST}:{proxy_port}") as postfix, Smtp(postfix.port) as client:
        sender = "MAIL FROM:<jö@bücher.example> SMTPUTF8".encode()
        assert client.send(MESSAGE, sender, [f"RCPT TO:<{recipient}>".encode()]).startswith(b"250")
        wait_for(lambda: "status=" in postfix.log)
        assert "status=sent" in postfix.log
    [stored] = read_mailbox(dovecot, user)
    assert stored.endswith(MESSAGE.replace(b"\r\n", b"\n"))


def test_store_with_smtputf8_gets_the_envelope_unchanged():
    command = "MAIL FROM:<jö@bücher.example> SMTPUTF8".encode()
    assert list_command_variants(command, {b"SMTPUTF8"})[0] == command


def test_policy_refusal_of_a_sender_is_passed_on(sink):
    sink.answer = lambda line: b"550 5.7.1 Denied" if b"kim@" in line else None
    port = free_port()
    with Daemon(proxy_table(port, sink.port, "lmtp")):
        assert deliver_message(port, "<kim@sender.example>", "<a@b>") == b"550 5.7.1 Denied\r\n"
