"""A junk keyword is a report only if a user set it, rather than a mail client's own filter."""

import time

import pytest

from bayesmilter.imap.memory import AccountMemory
from tests import mail
from tests.person import FILED, SEEN
from tests.servers.dovecot import Dovecot

pytestmark = pytest.mark.needs("dovecot")

NO_REPORT, ONE_SPAM, ONE_HAM = {"spam": 0, "ham": 0}, {"spam": 1, "ham": 0}, {"spam": 0, "ham": 1}


@pytest.fixture(scope="module")
def dovecot():
    with Dovecot() as server:  # without the Junk rule, so marked mail stays in INBOX
        yield server


@pytest.fixture
def user(relayed_user):
    relayed_user.look()
    return relayed_user


def set_flags(user, mailbox, *flags, index=-1):
    """Replace the flags of the message at `index`, and return the totals after a scan."""
    user.client.set_flags(user.all_in(mailbox)[index], flags)
    return user.look()


@pytest.mark.parametrize("flags", [["$NotJunk"], ["NonJunk"], ["$NotJunk", SEEN]])
def test_a_ham_keyword_on_unmarked_mail_is_no_report(user, flags):
    user.deliver(mail.spam())
    user.look()
    assert set_flags(user, "INBOX", *flags) == NO_REPORT
    user.move("INBOX", "Archive")
    assert user.look() == NO_REPORT
    assert not any(b"BODY.PEEK[]" in command for command in user.relay.commands)


@pytest.mark.parametrize(
    ("spam_keyword", "ham_keyword"),
    [("Junk", "NonJunk"), ("JUNK", "notjunk"), ("$junk", "$NOTJUNK")],
)
def test_keyword_variants_are_reports(user, spam_keyword, ham_keyword):
    user.deliver(mail.ham())
    user.look()
    assert set_flags(user, "INBOX", spam_keyword) == ONE_SPAM
    assert set_flags(user, "INBOX") == ONE_SPAM
    assert set_flags(user, "INBOX", ham_keyword) == ONE_HAM


@pytest.mark.parametrize(("mailbox", "header"), [("INBOX", FILED), ("Junk", b"")])
def test_a_ham_keyword_on_marked_or_filed_mail_is_a_report(user, mailbox, header):
    user.append_as_delivered(mailbox, header + mail.ham(), age_seconds=0)
    assert user.look() == NO_REPORT
    assert set_flags(user, mailbox, "NonJunk") == ONE_HAM


@pytest.mark.parametrize(
    ("header", "filter_keyword", "user_keyword", "expected_totals"),
    [(b"", "$Junk", "NonJunk", ONE_HAM), (FILED, "$NotJunk", "Junk", ONE_SPAM)],
)
def test_a_client_filter_makes_no_report_but_its_correction_does(
    user, header, filter_keyword, user_keyword, expected_totals
):
    user.deliver(mail.ham("passed"))
    user.deliver(header + mail.ham())
    user.look()
    user.client.set_flags(user.all_in("INBOX")[0], ["NonJunk"])
    assert set_flags(user, "INBOX", filter_keyword) == NO_REPORT
    assert set_flags(user, "INBOX", user_keyword) == expected_totals


def test_a_spam_keyword_on_unread_mail_in_junk_is_no_report(user):
    user.append_as_delivered("Junk", FILED + mail.ham(), age_seconds=0)
    user.look()
    assert set_flags(user, "Junk", "$Junk") == NO_REPORT


def test_a_ham_keyword_from_before_a_move_to_junk_is_not_learned(relayed_user, monkeypatch):
    relayed_user.put("Junk", mail.spam(), flags=["$NotJunk", SEEN])
    assert relayed_user.look() == NO_REPORT
    relayed_user.put("INBOX", mail.spam("moved"), flags=["NonJunk"])
    relayed_user.move("INBOX", "Junk")
    assert relayed_user.look() == ONE_SPAM
    later = time.time() + 4 * 86400
    monkeypatch.setattr("time.time", lambda: later)
    assert relayed_user.look() == ONE_SPAM


def test_keywords_that_the_stored_state_does_not_list_are_not_new(user):
    user.put("INBOX", mail.spam(), flags=["Junk"])
    user.look()
    [(key, encoded_state)] = user.site.notes().items()
    state = AccountMemory.decode(encoded_state)
    for mailbox_state in state.folders.values():
        mailbox_state.keywords = {"$Junk": [], "$NotJunk": []}
    assert user.site.store.put_note(key, encoded_state, state.encode())
    user.deliver(mail.ham())
    assert user.look() == NO_REPORT
