"""Non-mail items and unparsable messages are not learned, and oversized input stays bounded."""

import pytest

from bayesmilter.errors import DataError
from bayesmilter.learner import Learner
from bayesmilter.settings import ImapSettings
from bayesmilter.sources.folder_roles import Role, roles_of
from tests import mail
from tests.person import FILED, SEEN
from tests.servers.basics import HOST
from tests.servers.dovecot import Dovecot

PLACEHOLDER = (
    b"From: Microsoft Exchange Server 2010\r\nTo: anna@example.org\r\n"
    b"Subject: Retrieval using the IMAP4 protocol failed for the following message:\r\n 7\r\n\r\n"
    b"The item is an appointment.\r\n"
)


@pytest.fixture(scope="module")
def dovecot():
    with Dovecot() as server:
        yield server


def get_mail_mailboxes(names):
    roles = roles_of({name: [] for name in names}, "/", ImapSettings(host=HOST))
    return [name for name, role in roles.items() if role is Role.MAIL]


@pytest.mark.parametrize(
    "non_mail_names",
    [
        "Calendar|Calendar/Birthdays|Contacts|Tasks|Notes|Journal|Outbox|RSS Feeds|Sync Issues"
        "|Sync Issues/Conflicts|Conversation History",
        "Kalender|Kontakte|Aufgaben|Notizen|Postausgang|Synchronisierungsprobleme/Konflikte"
        "|Synchronisierungsprobleme",
        "Calendrier|Contacts|Tâches|Boîte d'envoi",
        "Календарь|Контакты|Задачи|Заметки",
        "予定表|連絡先|タスク|送信トレイ",
    ],
)
def test_exchange_non_mail_mailboxes_are_ignored(non_mail_names):
    mail_names = ["INBOX", "Archive", "INBOX/Tasks", "Projects/Contacts"]
    assert get_mail_mailboxes([*mail_names, *non_mail_names.split("|")]) == mail_names


def test_user_mailboxes_with_such_names_hold_mail():
    names = ["INBOX", "Contacts", "Kontakte", "Tasks", "Notes", "Outbox"]
    assert get_mail_mailboxes(names) == names


def test_a_deeply_nested_mailbox_has_a_role():
    name = "/".join("a" * 2000)
    assert get_mail_mailboxes([name, f"Trash/{name}"]) == [name]


@pytest.mark.needs("dovecot")
def test_placeholders_are_not_learned_in_any_mailbox(relayed_user):
    user = relayed_user
    for mailbox in ("INBOX", "Junk"):
        user.put(mailbox, PLACEHOLDER + mailbox.encode(), flags=[SEEN])
    assert user.look() == {"spam": 0, "ham": 0}
    user.put("Junk", PLACEHOLDER)
    user.put("INBOX", FILED + mail.spam())  # a rescue, if the placeholder counted as a UID gap
    assert user.look() == {"spam": 0, "ham": 0}


@pytest.mark.needs("dovecot")
def test_a_sender_who_imitates_a_placeholder_is_reported(relayed_user):
    relayed_user.look()
    relayed_user.deliver(PLACEHOLDER)
    relayed_user.move("INBOX", "Junk")
    assert relayed_user.look() == {"spam": 1, "ham": 0}


@pytest.mark.needs("dovecot")
def test_only_the_start_of_a_large_header_is_fetched(relayed_user):
    relayed_user.put("INBOX", b"X-Padding: %s\r\n" % (b"x" * 900) * 1000 + mail.ham())
    session = relayed_user.watcher()[1]
    session.roles()
    session.open("INBOX")
    assert len(session.summaries([1])[1].header) == 128 << 10
    session.log_out()


@pytest.mark.needs("dovecot")
def test_a_message_that_cannot_be_parsed_is_skipped(relayed_user, monkeypatch):
    def read_unless_damaged(learner, raw, **options):
        if b"X-Damaged" in raw:
            raise DataError("the message is quarantined")
        return read(learner, raw, **options)

    read = Learner.read
    monkeypatch.setattr(Learner, "read", read_unless_damaged)
    relayed_user.look()
    relayed_user.put("Junk", b"X-Damaged: 1\r\n" + mail.spam("damaged"), mail.spam())
    relayed_user.put("INBOX", FILED + mail.ham())  # a rescue, if that counted as a UID gap
    assert relayed_user.look() == {"spam": 1, "ham": 0}


@pytest.mark.needs("dovecot")
def test_only_the_newest_arrivals_of_one_scan_are_queued(relayed_user, monkeypatch):
    monkeypatch.setattr("bayesmilter.imap.turn.MAX_SIGHTINGS", 2)
    relayed_user.look()
    relayed_user.put("Junk", *map(mail.spam, range(3)))
    assert relayed_user.look() == {"spam": 2, "ham": 0}
    assert relayed_user.site.label_of(mail.spam(0)) is None
