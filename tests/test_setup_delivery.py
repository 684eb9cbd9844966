"""The same mail reaches the same mailboxes before `setup`, after it, and after `setup --undo`."""

import contextlib
import fcntl
import mailbox
import os
import re
import subprocess
import tempfile
import zlib
from pathlib import Path
from typing import NamedTuple

import pytest

from bayesmilter import config
from tests import mail
from tests.kit import send
from tests.servers.basics import Server, program, wait_for
from tests.servers.daemon import Daemon
from tests.servers.dovecot import Dovecot
from tests.servers.postfix import Postfix
from tests.servers.system_users import add_system_users
from tests.test_setup import Host, host

pytestmark = pytest.mark.needs("postfix", "dovecot")

UID_BY_NAME = {
    "anna": 41001,
    "anna-lena": 41007,
    "bob": 41002,
    "jean-paul": 41008,
    "first.last": 41003,
    "forwarder": 41004,
    "homeless": 41005,
    "owner-list": 41006,
    "service": 498,
}
STOCK_POSTFIX = """
mydestination = example.org, mx.example.org, localhost, xn--bcher-kva.example, bücher.example
myorigin = example.org
relay_domains =
recipient_delimiter = +-
mail_spool_directory = {directory}/mail
alias_maps = texthash:{directory}/aliases
virtual_alias_maps = inline:{{ info@example.org=bob@example.org }}
luser_relay = bob
local_recipient_maps =
"""
STOCK_DOVECOT = {
    "2.3": """
mail_location = mbox:~/mail:INBOX={directory}/mail/%u
mail_privileged_group = mail
lmtp_save_to_detail_mailbox = yes
mail_plugins = quota
plugin {{
  quota = count:quota
  quota_vsizes = yes
  quota_rule = *:storage=200k
}}
""",
    "2.4": """
mail_driver = mbox
mail_path = %{{home}}/mail
mail_inbox_path = {directory}/mail/%{{user}}
mail_privileged_group = mail
lmtp_save_to_detail_mailbox = yes
mail_plugins {{
  quota = yes
}}
quota user {{
  storage_size = 200k
}}
""",
}


class Submission(NamedTuple):
    recipients: str = "anna@example.org"  # separated by commas
    sender: str = "kim@sender.example"
    parameters: str = ""
    subject: str = "Minutes"
    body: bytes = b"The minutes are attached."
    uses_sendmail: bool = False


RECIPIENT_FORMS = [
    *("anna@example.org", "ANNA@Example.ORG", "anna", "anna@localhost", "anna@[127.0.0.1]"),
    *("anna@example.org.", '"anna"@example.org', "@relay.example:anna@example.org"),
    *("anna+shop@example.org", "anna-shop@example.org", "anna-a+b-c@example.org"),
    *("anna+@example.org", "anna+Trash@example.org", '"anna+two words"@example.org'),
    *("anna+a=b.example@example.org", "anna+..@example.org", "anna@xn--bcher-kva.example"),
    *("first.last@example.org", "sales@example.org", "sales-east@example.org", "info@example.org"),
    *("forwarder@example.org", "homeless@example.org", "owner-list@example.org"),
    *(
        "anna-lena@example.org",
        "jean-paul@example.org",
        "service@example.org",
        "unknown@example.org",
        "anna@example.org,bob@example.org",
    ),
]
SENDER_FORMS = [
    *("", "kim", "kim@sender.example.", '"kim lee"@sender.example', "kim..lee@sender.example"),
    *("kim@under_score.example", "kim@[192.0.2.1]", "prvs=0123abcd=kim@sender.example"),
]
SUBMISSIONS = [
    *(Submission(recipients) for recipients in RECIPIENT_FORMS),
    *(Submission(sender=sender) for sender in SENDER_FORMS),
    Submission(parameters="SMTPUTF8", subject="Grüße"),
    Submission(parameters="SMTPUTF8", sender="jörg@sender.example"),
    Submission(parameters="SMTPUTF8", sender="kim@münchen.example"),
    Submission("anna@bücher.example", parameters="SMTPUTF8"),
    Submission("anna+größe@example.org", parameters="SMTPUTF8"),
    Submission("sales@example.org", parameters="SMTPUTF8 BODY=8BITMIME", subject="日本語"),
    Submission(subject="Grüße", uses_sendmail=True),
    Submission("anna-cron", sender="root", uses_sendmail=True),
    Submission(subject="Grüße"),
    Submission(parameters="BODY=8BITMIME RET=HDRS ENVID=a+2Bb", body=b"Gr\xfc\xdfe"),
    Submission(body=b"x" * 5000),
    Submission(body=b".\r\n..\r\n.dot"),
    Submission(body=b"larger than the quota\r\n" * 15_000),
]


class StockHost(Host):
    """Postfix stores system users' mail in mbox files, which Dovecot serves, as on Debian."""

    def __init__(self, postfix, dovecot, daemon, directory):
        super().__init__(postfix, dovecot, daemon)
        self.directory = directory

    def submit_message(self, submission, marker):
        headers = f"X-Marker: {marker}\r\nMIME-Version: 1.0\r\nContent-Type: text/plain\r\n"
        raw = mail.compose(submission.body, submission.subject, headers, message_id=marker)
        recipients = submission.recipients.split(",")
        if submission.uses_sendmail:
            command = program("sendmail"), "-C", self.postfix.etc, "-if", submission.sender
            raw = raw.replace(b"\r\n", b"\n")
            subprocess.run([*command, *recipients], input=raw, check=True, capture_output=True)
            return
        sender_line = f"MAIL FROM:<{submission.sender}> {submission.parameters}".strip().encode()
        recipient_lines = [f"RCPT TO:<{recipient}>".encode() for recipient in recipients]
        reply = send(self.postfix.port, raw, sender_line, recipient_lines)
        assert reply.startswith(b"250"), (submission, reply)

    def submit_all(self, phase):
        for index, submission in enumerate(SUBMISSIONS):
            self.submit_message(submission, f"{phase}.{index}")

    def wait_for_delivery(self, phase):
        """Return, for each of `SUBMISSIONS`, the copies that are in users' inboxes."""
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not self.postfix.run("postqueue", "-j"), 60, pause=0.3)
        failures = re.findall(r".*status=(?:deferred|bounced).*", self.postfix.log)[-10:]
        assert not self.postfix.run("postqueue", "-j"), failures
        assert "status=bounced" not in self.postfix.log, failures
        copies = [[] for _ in SUBMISSIONS]
        for user, raw in self.read_inboxes():
            if match := re.search(rf"X-Marker: {phase}\.(\d+)".encode(), raw):
                header, _, body = raw.partition(b"\n\n")
                # An after-queue filter gets, and passes on, a recipient with its domain completed.
                fields = re.findall(rb"(?m)^(?:X-Original-To: [^@\n]*|Subject: .*)", header)
                copies[int(match[1])].append((user, fields, zlib.crc32(body.rstrip(b"\n"))))
        return copies

    def read_inboxes(self):
        for user in sorted(UID_BY_NAME):
            if (path := self.directory / "mail" / user).exists():
                with contextlib.closing(mailbox.mbox(path)) as inbox:
                    yield from ((user, inbox.get_bytes(key)) for key in inbox.iterkeys())


@contextlib.contextmanager
def start_stock_host(store_url, version="2.3"):
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(Server()).folder
        stack.enter_context(add_system_users(directory, UID_BY_NAME, ["homeless"]))
        (directory / "mail").mkdir()
        os.chown(directory / "mail", 0, 8)
        (directory / "mail").chmod(0o2775)
        (directory / "aliases").write_text("sales anna, bob\n")
        (directory / "homes/forwarder/.forward").write_text("\\forwarder, anna\n")
        extra = STOCK_DOVECOT[version].format(directory=directory)
        dovecot = stack.enter_context(Dovecot(extra=extra, version=version, userdb="passwd"))
        main = STOCK_POSTFIX.format(directory=directory)
        postfix = stack.enter_context(Postfix(None, "discard", main))
        environment = {"PATH": dovecot.path}
        daemon = stack.enter_context(Daemon("", store_url, environment=environment, start=False))
        yield StockHost(postfix, dovecot, daemon, directory)


@contextlib.contextmanager
def lock_default_ports():
    with open(Path(tempfile.gettempdir(), "bayesmilter-test-ports.lock"), "wb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@pytest.mark.parametrize(
    ("mode", "version"),
    [
        ("milter", "2.3"),
        pytest.param("milter", "2.4", marks=pytest.mark.needs("dovecot root")),
        ("before-queue", "2.3"),
        ("after-queue", "2.3"),
    ],
)
def test_setup_and_undo_change_no_delivery(mode, version):
    with start_stock_host(None, version) as server:
        server.submit_all("before")
        expected_copies = server.wait_for_delivery("before")
        assert all(expected_copies)

        server.install(mode)
        server.submit_all("after")
        assert server.wait_for_delivery("after") == expected_copies
        assert server.postfix.log.count(f":{server.lmtp_port}, ") >= len(SUBMISSIONS) - 4

        server.setup("--undo")
        server.daemon.stop()
        server.submit_all("undone")
        assert server.wait_for_delivery("undone") == expected_copies


def test_mail_is_delivered_or_deferred_while_the_daemon_is_down():
    with start_stock_host(None) as server:
        server.submit_all("before")
        expected_copies = server.wait_for_delivery("before")
        server.install("milter")
        server.daemon.stop()
        server.submit_all("down")
        wait_for(lambda: "dsn=4.6.7, status=deferred" in server.postfix.log)
        wait_for(lambda: any(b"X-Marker: down.0\n" in raw for _, raw in server.read_inboxes()))
        server.daemon.start()
        assert server.wait_for_delivery("down") == expected_copies


@pytest.mark.parametrize("has_system_users", [True, False])
def test_default_setup_gives_each_mailbox_its_own_verdict(site, has_system_users):
    """Anna blocks the sender of a ham, and Bob allows the sender of a spam."""
    start_host = start_stock_host if has_system_users else host
    with lock_default_ports(), start_host(site.url) as server:
        server.configure("milter", "[history]\n")
        # Port 24 and the default port are the ones that the lock guards.
        assert "+[lmtp]" in server.setup("milter", "--apply", uses_private_port=False)
        site.learner.people.edit_list("anna@example.org", ["@news.example"], "block", False)
        site.learner.people.edit_list("bob@example.org", ["@sender.example"], "allow", False)
        server.daemon.start()
        assert "PROBLEM" not in server.doctor()
        recipient_lines = b"RCPT TO:<anna@example.org>", b"RCPT TO:<bob@example.org>"
        ham = mail.ham().replace(b"kim@sender.example", b"kim@news.example")
        for raw in (ham, mail.spam()):
            assert send(server.postfix.port, raw, b"MAIL FROM:<>", recipient_lines)[:3] == b"250"
        wait_for(lambda: server.postfix.log.count(" Saved)") == 4)

        def get_mailboxes(name):
            user = name if has_system_users else f"{name}@example.org"
            return server.dovecot.doveadm("fetch", "-u", user, "mailbox", "all").split()[1::2]

        assert (get_mailboxes("anna"), get_mailboxes("bob")) == (["Junk"] * 2, ["INBOX"] * 2)
        server.daemon.stop()
        for name in ("anna", "bob"):
            history = server.daemon.run("history", "--json", "--to", f"{name}@example.org")
            assert len(history.stdout.splitlines()) == 2


@pytest.mark.parametrize("has_system_users", [True, False])
def test_a_removed_lmtp_table_returns_only_for_system_users(has_system_users):
    start_host = start_stock_host if has_system_users else host
    with start_host(None) as server:
        server.configure("milter")
        server.setup("milter", "--apply")
        server.configure("milter")
        for _ in range(2):
            server.setup("milter", "--apply", uses_private_port=False)
            assert bool(config.load(server.daemon.config).lmtp) == has_system_users


def test_lmtp_transport_keeps_its_options_and_other_destinations_get_no_fallback():
    with host(None, "lmtp_destination_recipient_limit = 1\n") as server:
        server.postfix.run("postconf", "-M", "lmtp/unix=lmtp unix - - y - 7 lmtp flags=O")
        server.configure("milter")
        server.setup("milter", "--apply")
        copy = server.postfix.run("postconf", "-M", "bayesmilter-via-lmtp/unix").split()
        assert (copy[6], copy[-1]) == ("7", "flags=O")
        settings = server.postfix.run("postconf", "-n")
        assert "bayesmilter-via-lmtp_destination_recipient_limit = 1" in settings
        assert "fallback" not in settings + server.postfix.run("postconf", "-M", "lmtp/unix")


def test_another_lmtp_server_is_not_proxied():
    with host(None, "relay_transport = lmtp:unix:private/cyrus\n") as server:
        server.configure("milter")
        output = server.setup("milter", "--preview")
        assert "+[lmtp]" not in output
        assert "the recipients of one message share a verdict" in output


def test_doctor_reports_a_new_user_that_dovecot_cannot_deliver_to():
    with start_stock_host(None) as server:
        server.install("milter")
        (server.directory / "homes/bob").rmdir()
        assert "bayesmilter-people no longer fits" in server.doctor(status=78)
