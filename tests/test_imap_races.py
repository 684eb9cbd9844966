"""A user moves a message during a mailbox scan, before each of its IMAP commands in turn."""

import pytest

from tests import mail
from tests.person import FILED
from tests.servers.dovecot import Dovecot

pytestmark = pytest.mark.needs("dovecot")

MIN_SCAN_COMMAND_COUNT = 15
MAX_SCAN_COMMAND_COUNT = 200
JUNK_RULE = 'require "fileinto"; if exists "X-Unwanted" { fileinto "Junk"; }'


@pytest.fixture(scope="module")
def dovecot():
    with Dovecot("junk-header.conf") as server:
        yield server


@pytest.fixture
def user(relayed_user):
    relayed_user.look()
    return relayed_user


def check_interleavings(user, prepare_mailboxes, run_action, expected_report_count):
    """For each N, call `prepare_mailboxes(N)`, and call `run_action()` before a scan's command N.

    Each scan must add `expected_report_count` spam reports and no ham report.
    """

    def run_action_before_command(_command):
        if len(user.relay.commands) == command_number:
            run_action()

    for command_number in range(1, MAX_SCAN_COMMAND_COUNT):
        prepare_mailboxes(command_number)
        user.relay.commands.clear()
        user.relay.answer = run_action_before_command
        user.look()
        user.relay.answer = lambda _command: None
        if len(user.relay.commands) < command_number:
            assert command_number > MIN_SCAN_COMMAND_COUNT
            return
        expected_totals = {"spam": command_number * expected_report_count, "ham": 0}
        assert user.look() == expected_totals, user.relay.commands[command_number - 1]
    pytest.fail(f"a scan sent more than {MAX_SCAN_COMMAND_COUNT} commands")


@pytest.mark.parametrize("deleted_from", ["INBOX", "Junk"])
def test_a_move_to_junk_is_reported_after_another_message_went_to_trash(user, deleted_from):
    def prepare_mailboxes(seed):
        user.put(deleted_from, FILED + mail.spam(f"deleted {seed}"))
        user.look()
        user.client.move(user.all_in(deleted_from)[-1:], "Trash")
        user.deliver(mail.spam(seed))

    check_interleavings(
        user, prepare_mailboxes, lambda: user.move("INBOX", "Junk"), expected_report_count=1
    )


def test_a_copy_to_junk_is_reported_when_the_original_is_expunged(user):
    def prepare_mailboxes(seed):
        # A copy in the second of the delivery cannot be told from a delivery by a Sieve rule.
        user.append_as_delivered("INBOX", mail.spam(seed))
        user.client.copy(user.all_in("INBOX"), "Junk")

    check_interleavings(
        user, prepare_mailboxes, lambda: user.expunge("INBOX"), expected_report_count=1
    )


@pytest.mark.parametrize(
    ("deletion", "is_filed_before_scan"), [("move", True), ("move", False), ("expunge", True)]
)
def test_a_deletion_does_not_report_a_message_that_sieve_filed(
    user, deletion, is_filed_before_scan
):
    def prepare_mailboxes(seed):
        user.deliver(mail.ham(f"deleted {seed}"))
        if is_filed_before_scan:
            deliver_to_junk()

    def run_action():
        user.move("INBOX", "Trash") if deletion == "move" else user.expunge("INBOX")
        if not is_filed_before_scan:
            deliver_to_junk()

    def deliver_to_junk():
        user.deliver(mail.ham(len(user.all_in("Junk")), headers="X-Unwanted: 1\r\n"))

    user.dovecot.give_rules(user.user, JUNK_RULE)
    check_interleavings(user, prepare_mailboxes, run_action, expected_report_count=0)
    assert len(user.all_in("Junk")) >= MIN_SCAN_COMMAND_COUNT
