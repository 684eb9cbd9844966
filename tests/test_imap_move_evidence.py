"""New mail that is moved between two scans is a report, and a delivery beside a deletion is not."""

import time

import pytest

from tests import mail
from tests.kit import Site
from tests.person import FILED, SEEN, Person
from tests.servers.basics import wait_for
from tests.servers.dovecot import Dovecot
from tests.servers.scripted_imap import EXCHANGE

pytestmark = pytest.mark.needs("dovecot")

NO_REPORT, ONE_SPAM, ONE_HAM = {"spam": 0, "ham": 0}, {"spam": 1, "ham": 0}, {"spam": 0, "ham": 1}
SIEVE_SCRIPT = """require ["fileinto", "imap4flags"];
if exists "X-Read" { addflag "\\\\Seen"; }
if exists "X-Unwanted" { fileinto "Junk"; }
if exists "X-Wanted" { fileinto "INBOX"; }
"""
UNWANTED = b"X-Unwanted: 1\r\n"


@pytest.fixture(scope="module")
def dovecot():
    with Dovecot("junk-header.conf") as server:
        yield server


@pytest.fixture
def user(relayed_user):
    relayed_user.dovecot.give_rules(relayed_user.user, SIEVE_SCRIPT)
    relayed_user.look()
    return relayed_user


def wait_for_save_delay():
    """Wait until a SAVEDATE would be 2 seconds after the INTERNALDATE of all delivered mail."""
    deadline = int(time.time()) + 2.1
    wait_for(lambda: time.time() > deadline)


@pytest.mark.parametrize("capabilities", [None, EXCHANGE], ids=["Dovecot", "Exchange"])
@pytest.mark.parametrize(
    ("expunged_count", "filed_count", "header"),
    [(1, 1, b""), (1, 1, b"X-Read: 1\r\n"), (2, 1, b""), (2, 2, b"")],
)
def test_an_expunge_beside_a_filed_delivery_is_no_report(
    user, capabilities, expunged_count, filed_count, header
):
    user.relay.capabilities = capabilities
    for seed in range(expunged_count):
        user.deliver(mail.ham(f"expunged {seed}"))
    user.expunge("INBOX")
    for seed in range(filed_count):
        user.deliver(UNWANTED + header + mail.ham(seed))
    assert user.look() == NO_REPORT
    assert len(user.all_in("Junk")) == filed_count


@pytest.mark.parametrize("destination", ["Archive", "Oubliette"])
def test_a_move_elsewhere_beside_a_filed_delivery_is_no_report(user, destination):
    if not user.client.folder_exists(destination):
        user.client.create_folder(destination)
    user.deliver(mail.ham("moved"))
    user.move("INBOX", destination)
    user.deliver(UNWANTED + mail.ham())
    assert user.look() == NO_REPORT


def test_a_move_beside_a_filed_delivery_reports_only_the_moved_message(user):
    user.append_as_delivered("INBOX", mail.spam())
    user.move("INBOX", "Junk")
    user.deliver(UNWANTED + mail.ham())
    assert user.look() == ONE_SPAM
    assert user.site.label_of(mail.ham()) is None


def test_a_savedate_that_select_changed_is_no_evidence(user):
    user.deliver(mail.ham("expunged"))
    user.deliver(UNWANTED + mail.ham())
    wait_for_save_delay()
    user.expunge("INBOX")
    user.all_in("Junk")
    assert user.look() == NO_REPORT


def test_an_expunge_in_junk_beside_marked_mail_in_the_inbox_is_no_rescue(user):
    user.deliver(FILED + mail.spam("expunged"))
    user.expunge("Junk")
    user.deliver(b"X-Wanted: 1\r\n" + FILED + mail.spam())
    assert user.look() == NO_REPORT
    assert len(user.all_in("INBOX")) == 1


@pytest.mark.parametrize(
    ("source", "destination", "header", "expected_totals"),
    [("INBOX", "Junk", b"", ONE_SPAM), ("Junk", "INBOX", FILED, ONE_HAM)],
)
def test_new_mail_that_is_read_copied_and_expunged_is_a_report(
    user, source, destination, header, expected_totals
):
    user.deliver(header + mail.ham())
    wait_for_save_delay()
    user.client.add_flags(user.all_in(source), [SEEN])
    user.client.copy(user.all_in(source), destination)
    user.expunge(source)
    user.all_in("INBOX")
    assert user.look() == expected_totals


def test_one_move_command_reports_all_its_new_messages(user):
    for seed in range(3):
        user.deliver(mail.spam(seed))
    user.move("INBOX", "Junk")
    assert user.look() == {"spam": 3, "ham": 0}


def test_an_ambiguous_move_counts_after_the_message_is_read(user, monkeypatch):
    user.relay.capabilities = EXCHANGE
    user.deliver(mail.spam())
    user.move("INBOX", "Junk")
    assert user.look() == NO_REPORT
    user.client.add_flags(user.all_in("Junk"), [SEEN])
    user.look()
    later = time.time() + 4 * 86400
    monkeypatch.setattr("time.time", lambda: later)
    assert user.look() == ONE_SPAM


def test_modseqs_tell_a_move_from_an_expunge_on_mbox(tmp_path):
    with Dovecot(extra="mail_location = mbox:~/mail\n") as mbox:
        user = Person(mbox, Site(f"sqlite:///{tmp_path}/imap.sqlite"))
        user.look()
        user.deliver(mail.ham("expunged"))
        user.expunge("INBOX")
        user.client.append("Junk", b"Received: by mx.example.org\r\n" + mail.ham())
        assert user.look() == NO_REPORT
        user.deliver(mail.spam())
        user.move("INBOX", "Junk")
        assert user.look() == ONE_SPAM
