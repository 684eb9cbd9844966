"""An SMTP-time gateway and the LMTP proxy together, between real Postfix and Dovecot.

Each mailbox gets its own verdict, from one scan and with one history entry.
"""

import re
import shutil
import signal
import urllib.request
from contextlib import ExitStack

import pytest

from bayesmilter import config
from bayesmilter.delivery import Delivery
from bayesmilter.history import totals
from bayesmilter.history.search import Query
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.message import mime
from bayesmilter.message.authentication import Check
from bayesmilter.message.gtube import GTUBE
from bayesmilter.message.identity import identify
from bayesmilter.origin import Origin
from tests import mail
from tests.kit import Site, Smtp
from tests.senders import ANNA, BEN, CARLA, DEV, HOME, KIM, VERIFIER, written
from tests.servers.basics import HOST, free_port, wait_for
from tests.servers.daemon import Daemon, proxy_table
from tests.servers.dovecot import Dovecot
from tests.servers.opendkim import OpenDkim
from tests.servers.postfix import MODES, Postfix

pytestmark = pytest.mark.needs("postfix", "dovecot", "opendkim")

TEAM, ABUSE = "team@example.org", "abuse@example.org"
UNLISTED = "unlisted@example.org"  # like an SQL alias, it is known only to Postfix
LISTED_SENDER = "news@partner.example"  # Anna blocks it, and Ben allows it
ALIASES = f"{TEAM} {ANNA}, {BEN}\n{ABUSE} {CARLA}, {BEN}\n"
SETTINGS = f"""
exempt_networks = ["198.51.100.0/24"]
[history]
[daemon]
workers = 2
[scoring]
show_words = true
[[recipients]]
match = ["{ABUSE}"]
exempt = true
[[recipients]]
match = ["{DEV}"]
action = "folder"
[[recipients]]
match = ["strict@example.org"]
action = "reject"
"""
MAIN_CF = f"""
virtual_alias_maps = inline:{{
  {{{TEAM} = {ANNA}, {BEN}}}, {{{ABUSE} = {CARLA}, {BEN}}}, {{{UNLISTED} = {ANNA}, {BEN}}} }}
smtpd_data_restrictions = check_client_access static:{{PREPEND X-Bayesmilter-Border: 1}}
milter_macro_defaults = bayesmilter_border=1
smtpd_sasl_authenticated_header = yes
"""


class MailHost(ExitStack):
    def start_servers(self, mode, store_path, dkim_key, main_cf=""):
        self.mode = mode
        self.gateway = "milter" if mode == "milter" else "proxy"
        self.site = Site(f"sqlite:///{store_path}", tables=VERIFIER + "[history]\n")
        self.site.learner.people.edit_list(ANNA, [LISTED_SENDER], "block", remove=False)
        self.site.learner.people.edit_list(BEN, [LISTED_SENDER], "allow", remove=False)
        self.dovecot = self.enter_context(Dovecot())
        milters = self.enter_context(OpenDkim(dkim_key)).address
        if mode == "milter":
            milters += ", unix:bayesmilter/milter.sock"
        lmtp_port, self.metrics_port = free_port(), free_port()
        main_cf = f"\nsmtpd_milters = {milters}\n{MAIN_CF}{main_cf}"
        self.postfix = self.enter_context(Postfix(mode, f"lmtp:inet:{HOST}:{lmtp_port}", main_cf))
        aliases_path = store_path.with_name("aliases")
        aliases_path.write_text(ALIASES)
        settings = (
            self.postfix.filter_settings(mode)
            + proxy_table(lmtp_port, self.dovecot.lmtp_port, "lmtp")
            + f'[metrics]\nlisten = "{HOST}:{self.metrics_port}"\n'
            + f'{VERIFIER}aliases_file = "{aliases_path}"\n{SETTINGS}'
        )
        self.daemon = self.enter_context(Daemon(settings, self.site.url))
        self.daemon_settings = config.parse(settings, self.daemon.config)

    def send_message(self, raw, *recipients, client=f"ADDR={HOME}", sender=KIM, port=None):
        with Smtp(port or self.postfix.port) as smtp:
            smtp.say(f"XCLIENT {client}".encode())
            smtp.say(b"EHLO out.example")
            commands = [f"RCPT TO:<{recipient}>".encode() for recipient in recipients]
            return smtp.send(raw, f"MAIL FROM:<{sender}>".encode(), commands)

    def wait_for_copy(self, raw, user):
        message_id = re.search(rb"Message-ID: <[^>]+>", raw)[0]
        home_directory = self.dovecot.folder / "homes" / user

        def list_copies():
            copies = (path.read_bytes() for path in home_directory.glob("Maildir/new/*"))
            return [copy for copy in copies if message_id in copy]

        [copy] = wait_for(list_copies)
        assert b"x-spam-handoff" not in copy.lower()
        return copy

    def list_entries(self, raw):
        fingerprint = identify(mime.parse(raw))
        hits = self.site.history.deliveries_of([fingerprint]).get(fingerprint, [])
        return sorted((entry for _, entry in hits), key=lambda entry: entry.person)

    def wait_for_entries(self, raw, expected):
        """`expected` has the mailbox, SMTP recipient, reason and outcome of each counted entry."""

        def summarize_entries():
            entries = self.list_entries(raw)
            return [(e.person, e.to, e.reason, e.outcome, e.is_counted) for e in entries]

        wait_for(lambda: summarize_entries() == [(*row, True) for row in expected])
        return self.list_entries(raw)

    def count_scans(self):
        """Return the number of scanned messages in the metrics, by gateway."""
        with urllib.request.urlopen(f"http://{HOST}:{self.metrics_port}/metrics") as response:
            text = response.read().decode()
        samples = re.findall(r'verdicts_total{gateway="(\w+)".* (\S+)', text)
        return {
            gateway: sum(float(value) for name, value in samples if name == gateway)
            for gateway in (self.gateway, "lmtp")
        }


@pytest.fixture(scope="module", params=MODES)
def host(request, trained_file, dkim_key, tmp_path_factory):
    store_path = tmp_path_factory.mktemp("handoff") / "store.sqlite"
    shutil.copy(trained_file, store_path)
    with MailHost() as mail_host:
        mail_host.start_servers(request.param, store_path, dkim_key)
        yield mail_host


def get_reason(copy):
    [reason] = re.findall(rb"\nX-Spam-Status: .* reason=(\w+)", copy)
    return reason.decode()


@pytest.mark.parametrize("recipients", [(ANNA, BEN), (TEAM,), (UNLISTED,)], ids=",".join)
@pytest.mark.parametrize("label", [SPAM, HAM])
def test_each_mailbox_gets_its_verdict_from_one_scan(host, dkim_key, recipients, label):
    """Only Anna is named in To."""
    raw = dkim_key.sign(written(label, LISTED_SENDER))
    assert host.send_message(raw, *recipients).startswith(b"250")
    assert get_reason(host.wait_for_copy(raw, ANNA)) == "blocked"
    assert get_reason(host.wait_for_copy(raw, BEN)) == "allowed"
    entries = host.wait_for_entries(
        raw,
        [(ANNA, recipients[0], "blocked", "junked"), (BEN, recipients[-1], "allowed", "delivered")],
    )
    for entry in entries:
        assert (entry.gateway, entry.client) == (host.gateway, HOME)
        assert (entry.score > 0) == (label == SPAM)
        assert host.site.history.lesson_of(entry).tokens
        assert entry in [hit for _, hit in host.site.history.each(Query(recipient=entry.person))]


def test_message_is_counted_once_and_logged_with_its_queue_id(host, dkim_key):
    raw = dkim_key.sign(written(SPAM, LISTED_SENDER))
    counts_before = host.count_scans()
    queue_id = host.send_message(raw, ANNA, BEN).split()[-1].decode()
    host.wait_for_entries(
        raw, [(ANNA, ANNA, "blocked", "junked"), (BEN, BEN, "allowed", "delivered")]
    )
    assert host.count_scans() == counts_before | {host.gateway: counts_before[host.gateway] + 1}
    assert "queue_id=- gateway=lmtp" not in host.daemon.log
    if host.mode != "after-queue":  # which queues the message a second time
        wait_for(lambda: host.daemon.log.count(f"queue_id={queue_id} gateway=lmtp") == 2)
    entries = [entry for _, entry in host.site.history.each(Query())]
    tally = totals.together(totals.by_day(host.site.history, totals.date.min))
    assert tally["judged"] == sum(entry.is_counted for entry in entries)


def test_mailbox_copy_keeps_fingerprint_authentication_and_tokens(host, dkim_key):
    raw = dkim_key.sign(written() + b".dot\r\n")
    host.send_message(raw, CARLA)
    copy = host.wait_for_copy(raw, CARLA)
    [entry] = host.wait_for_entries(raw, [(CARLA, CARLA, "words", "junked")])
    assert identify(mime.parse(copy)) == entry.identity
    assert Origin(Delivery(copy), host.daemon_settings).source == entry.source
    assert entry.source.check == Check.PASSED
    assert copy.count(b"\nX-Spam-Words: ") == 1
    assert mail.score_of(copy) == round(entry.score, 1)


@pytest.mark.parametrize(
    "suffix",
    [b"long line " * 300, b"bare\rCR and \xff", (b"large " * 150 + b"\r\n") * 5000],
    ids=["long line", "bare CR", "larger than is scanned"],
)
def test_what_postfix_changes_in_transit_causes_no_second_scan(host, suffix):
    raw = written() + suffix + b"\r\n"
    lmtp_scan_count = host.count_scans()["lmtp"]
    line_count = host.daemon.log.count("gateway=lmtp")
    host.send_message(raw, CARLA)
    wait_for(lambda: host.daemon.log.count("gateway=lmtp") > line_count)
    wait_for(lambda: all(entry.is_counted for _, entry in host.site.history.each(Query())))
    assert host.count_scans()["lmtp"] == lmtp_scan_count


@pytest.mark.parametrize("client", [f"ADDR={HOME} LOGIN=anna", "ADDR=198.51.100.7"])
def test_exempt_mail_stays_exempt_and_is_not_kept(host, client):
    raw, next_raw = written(sender=ANNA), written()
    host.send_message(raw, CARLA, client=client, sender=ANNA)
    assert b"X-Spam" not in host.wait_for_copy(raw, CARLA)
    host.send_message(next_raw, CARLA)
    host.wait_for_entries(next_raw, [(CARLA, CARLA, "words", "junked")])
    assert not [entry for _, entry in host.site.history.each(Query(sender=ANNA))]


def test_exempt_alias_stays_exempt_for_its_members_only(host):
    raw = written()
    host.send_message(raw, ABUSE, ANNA)
    assert b"X-Spam" not in host.wait_for_copy(raw, CARLA)
    assert mail.verdict_of(host.wait_for_copy(raw, ANNA)) == "spam"
    host.wait_for_entries(raw, [(ANNA, ANNA, "words", "junked")])
    raw = written()
    host.send_message(raw, ABUSE)
    assert b"X-Spam" not in host.wait_for_copy(raw, CARLA)


def test_folder_and_reject_actions(host):
    raw = written() + GTUBE.encode() + b"\r\n"
    reply = host.send_message(raw, "strict@example.org")
    if host.mode == "after-queue":
        assert mail.verdict_of(host.wait_for_copy(raw, "strict@example.org")) == "spam"
    else:
        assert reply.startswith(b"550")
    raw = written()
    host.send_message(raw, DEV)
    assert b"\nDelivered-To: dev+Junk@example.org" in host.wait_for_copy(raw, DEV)
    host.wait_for_entries(raw, [(DEV, DEV, "words", "junked")])


@pytest.mark.parametrize("passes_gateway", [True, False])
def test_header_from_a_sender_is_removed_and_not_trusted(host, passes_gateway):
    raw = b"X-Spam-Handoff: AAAA\r\nx-spam-handoff:\r\n BBBB\r\n" + written()
    port = host.postfix.port if passes_gateway else host.postfix.plain_port
    host.send_message(raw, CARLA, port=port)
    assert mail.verdict_of(host.wait_for_copy(raw, CARLA)) == "spam"
    [entry] = host.wait_for_entries(raw, [(CARLA, CARLA, "words", "junked")])
    assert entry.gateway == (host.gateway if passes_gateway else "lmtp")


def test_site_that_strips_received_and_requeues_by_local_aliases(trained_file, dkim_key, tmp_path):
    """Through local(8), as for system users. An owner alias makes Postfix requeue."""
    main_cf = (
        "header_checks = regexp:{{/^Received:/ IGNORE}}\n"
        "mydestination = example.org\nmyorigin = example.org\nrelay_domains =\n"
        "local_recipient_maps =\nmailbox_transport = $relay_transport\n"
        "lmtp_destination_recipient_limit = 1\n"
        "alias_maps = inline:{ {staff = anna, ben}, owner-staff=carla }\n"
    )
    store_path = tmp_path / "store.sqlite"
    shutil.copy(trained_file, store_path)
    with MailHost() as host:
        host.start_servers("milter", store_path, dkim_key, main_cf)
        local_service = "local/unix=local unix - n n - - local"
        host.postfix.run(
            "postconf", "-Me", local_service, "lmtp/unix=lmtp unix - - y - - lmtp flags=O"
        )
        host.postfix.process.send_signal(signal.SIGHUP)
        wait_for((host.postfix.folder / "queue/private/local").exists)
        raw = dkim_key.sign(written(SPAM, LISTED_SENDER))
        host.send_message(raw, "staff@example.org", CARLA)
        expected = [
            (ANNA, "staff@example.org", "blocked", "junked"),
            (BEN, "staff@example.org", "allowed", "delivered"),
            (CARLA, CARLA, "words", "junked"),
        ]
        assert {entry.gateway for entry in host.wait_for_entries(raw, expected)} == {"milter"}
        assert "forwarded as" in host.postfix.log
        raw = written(sender=ANNA)
        host.send_message(raw, BEN, client=f"ADDR={HOME} LOGIN=anna", sender=ANNA)
        assert b"X-Spam" not in host.wait_for_copy(raw, BEN)
