"""A verifier's results through real Postfix, in transit and in the mailbox."""

from contextlib import contextmanager

import pytest

from bayesmilter.delivery import Delivery
from bayesmilter.gateways.milter_wire import (
    BORDER_RESTRICTION,
    MAX_DELETED_FIELDS,
    SPACER_RESTRICTION,
)
from bayesmilter.message.authentication import Check
from bayesmilter.origin import Origin
from tests import mail
from tests.kit import Site, Smtp
from tests.senders import ANNA, AWAY, HOME, PASS, VERIFIER, received, results, write, written
from tests.servers.basics import HOST, wait_for
from tests.servers.daemon import Daemon
from tests.servers.postfix import Postfix
from tests.servers.sink import Sink
from tests.servers.verifier import Verifier
from tests.test_senders_at_a_site import install, post
from tests.test_setup import host

pytestmark = pytest.mark.needs("postfix")

FORGERIES = [
    results(PASS) + received(HOME),
    results(PASS) + "X-Bayesmilter-Border: 0\r\n" + results(PASS) + "X-Bayesmilter-Border: 1\r\n",
]


@contextmanager
def start_verifying_host(site, *modes):
    with Verifier() as verifier:
        main_cf = f"smtpd_milters = {verifier.address}\nmilter_default_action = accept\n"
        with host(site.url, main_cf + "mynetworks = 0.0.0.0/0\n") as server:
            install(server, *modes)
            yield server, verifier


@pytest.mark.needs("dovecot")
@pytest.mark.parametrize(
    "modes", ["milter", "milter lmtp", "after-queue", "lmtp", "before-queue lmtp"]
)
def test_result_is_the_same_in_transit_and_in_the_mailbox(site, modes):
    site = Site(site.url, tables=VERIFIER)
    write(site)

    def assert_result(expected, sender_headers=""):
        [(_, text)] = post(server, sender_headers.encode() + written(), ANNA, client=AWAY)
        assert ("reason=correspondent" in text) == (expected is Check.PASSED), text
        assert "X-Bayesmilter-Border" not in text
        assert Origin(Delivery(text.partition("\n")[2].encode()), settings).check is expected

    with start_verifying_host(site, *modes.split()) as (server, verifier):
        settings = Site(site.url, tables=server.daemon.config.read_text()).settings
        for verifier.index in (0, 1):
            verifier.results = PASS
            assert_result(Check.PASSED)
            verifier.results = "none"
            for forgery in FORGERIES:
                assert_result(Check.NONE, forgery)
        verifier.stop()
        for forgery in FORGERIES:
            assert_result(Check.NONE, forgery)


@pytest.mark.needs("dovecot")
def test_doctor_reports_ok_only_after_results_were_seen(site):
    with start_verifying_host(site, "milter", "lmtp") as (server, verifier):
        assert "skipped  verifier: no Authentication-Results from" in server.doctor()
        verifier.authserv_id = "other.example.org"
        with Smtp(server.postfix.port) as client:
            client.say(f"XCLIENT ADDR={AWAY}".encode())
            client.say(b"EHLO out.example")
            for _ in range(20):
                assert client.send(written()).startswith(b"250")
        wait_for(lambda: server.postfix.log.count(" Saved)") == 20)
        assert "PROBLEM  verifier: no Authentication-Results from" in server.doctor(status=78)
        verifier.authserv_id, verifier.results = "mx.example.org", PASS
        post(server, written(), ANNA)
        assert "ok       verifier: Authentication-Results from mx.example.org" in server.doctor()

        server.postfix.run("postconf", "-e", f"bayesmilter_border = {BORDER_RESTRICTION}")
        output = server.doctor(status=78)
        assert "PROBLEM  verifier: results from Rspamd or OpenDMARC would be missed" in output
        assert "run `bayesmilter setup" in output


@contextmanager
def start_milter(site, main_cf=""):
    with (
        Sink() as sink,
        Postfix("milter", f"smtp:[{HOST}]:{sink.port}", main_cf) as postfix,
        Daemon(postfix.filter_settings("milter") + VERIFIER, site.url) as daemon,
    ):
        yield postfix, sink, daemon


@pytest.mark.parametrize(
    ("restrictions", "trusted_indexes"),
    [([], []), ([BORDER_RESTRICTION], [0]), ([SPACER_RESTRICTION, BORDER_RESTRICTION], [0, 1])],
    ids=["unmarked", "border", "spacer and border"],
)
def test_milter_trusts_only_results_above_the_marked_boundary(site, restrictions, trusted_indexes):
    write(site)

    def is_authenticated(sender_headers=""):
        with Smtp(postfix.port) as client:
            assert client.send(sender_headers.encode() + written()).startswith(b"250")
        return b"reason=correspondent" in sink.take().raw

    with Verifier() as verifier:
        main_cf = f"smtpd_milters = {verifier.address}, unix:bayesmilter/milter.sock\n"
        main_cf += "milter_default_action = accept\n"
        if restrictions:
            main_cf += f"smtpd_data_restrictions = {', '.join(restrictions)}\n"
            main_cf += "milter_macro_defaults = bayesmilter_border=1\n"
        with start_milter(site, main_cf) as (postfix, sink, _):
            verifier.results = PASS
            for verifier.index in (0, 1):
                assert is_authenticated() == (verifier.index in trusted_indexes)
            verifier.stop()
            assert not any(map(is_authenticated, FORGERIES))


def test_milter_defers_a_message_with_too_many_forged_headers(site):
    forged_header = "X-Spam: No\r\n"
    padding = f"X-Padding: {'a' * 900}\r\n" * 3000
    with start_milter(site) as (postfix, sink, daemon), Smtp(postfix.port) as client:
        for headers in (forged_header * 30_000, padding + forged_header * 50):
            reply = client.send(mail.spam(headers=headers))
            assert reply.startswith(b"451 4.6.0 Too many X-Spam header fields")
        wait_for(lambda: daemon.log.count("milter: deferred queue_id=") == 2)
        assert client.send(mail.spam(headers=forged_header * MAX_DELETED_FIELDS))[:3] == b"250"
        delivered = sink.take().raw
        assert (delivered.count(b"X-Spam: "), mail.verdict_of(delivered)) == (1, "spam")
