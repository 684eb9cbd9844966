"""Learning from what a person does in a real Dovecot."""

import base64
import time
from datetime import datetime

import pytest

from bayesmilter.imap.session import ImapSession
from bayesmilter.lesson import HAM, SPAM, Basis
from bayesmilter.settings import ImapSettings
from bayesmilter.sources.folder_roles import Role, roles_of
from tests import mail
from tests.kit import Site, send
from tests.person import DELETED, FILED, SEEN, Person
from tests.servers.basics import HOST, free_port, wait_for
from tests.servers.daemon import Daemon, proxy_table
from tests.servers.dovecot import PASSWORD, Dovecot

pytestmark = pytest.mark.needs("dovecot")


@pytest.fixture(scope="module")
def dovecot():
    with Dovecot("master-login.conf") as server:
        yield server


@pytest.fixture
def newcomer(dovecot, tmp_path):
    person = Person(dovecot, Site(f"sqlite:///{tmp_path}/imap.sqlite"))
    yield person
    person.client.shutdown()


def totals(spam, ham):
    return {"spam": spam, "ham": ham}


def test_case_1_emptying_junk_teaches_no_ham(person):
    person.client.create_folder("Oubliette")
    for seed, empty in enumerate(
        [
            lambda: person.move("Junk", "Trash"),
            lambda: person.move("Junk", "Oubliette"),
            lambda: person.expunge("Junk"),
        ]
    ):
        person.put("Junk", *(FILED + mail.spam(f"{seed} {n}") for n in range(20)))
        person.look()
        empty()
        assert person.look() == totals(0, 0)


@pytest.mark.parametrize("seen_in_junk", [True, False])
def test_case_2_junk_to_any_folder_is_a_rescue(person, seen_in_junk):
    person.put("Junk", FILED + mail.ham())
    if seen_in_junk:
        person.look()
    person.move("Junk", "Archive")
    assert person.look() == totals(0, 1)
    assert person.meters.total("corrections", "ham") == 1
    assert [vote.person for vote in person.site.votes()] == [person.user]


@pytest.mark.parametrize("step", ["open", "search", "summaries", "messages"])
def test_a_rescue_in_the_middle_of_a_sweep_counts(person, monkeypatch, step):
    person.put("Junk", FILED + mail.ham())
    original = getattr(ImapSession, step)

    def after_a_move(*arguments, **options):
        monkeypatch.setattr(ImapSession, step, original)
        person.move("Junk", "INBOX")
        return original(*arguments, **options)

    monkeypatch.setattr(ImapSession, step, after_a_move)
    person.look()
    assert person.look() == totals(0, 1)


def test_spam_deleted_unseen_makes_no_rescue_of_a_later_delivery(person):
    person.put("Junk", FILED + mail.spam(1))
    person.expunge("Junk")
    person.look()
    person.put("INBOX", FILED + mail.spam(2))
    assert person.look() == totals(0, 0)


@pytest.mark.parametrize("how", ["move", "copy", "append"])
@pytest.mark.parametrize("look_first", [True, False])
@pytest.mark.parametrize(
    ("source", "target", "marks", "learned"),
    [("INBOX", "Junk", b"", totals(1, 0)), ("Junk", "INBOX", FILED, totals(0, 1))],
)
def test_case_3_each_way_of_moving_teaches_once(
    person, how, look_first, source, target, marks, learned
):
    person.put(source, marks + mail.ham())
    if look_first:
        assert person.look() == totals(0, 0)
    if how == "append":
        person.put(target, marks + mail.ham())
    else:
        getattr(person.client, how)(person.all_in(source), target)
    assert [person.look(), person.look()] == [learned] * 2
    person.expunge(source)
    assert person.look() == learned
    assert person.lessons_taught == 1


def test_case_4_a_rewritten_copy_is_the_same_message(person):
    text = mail.text(HAM, 1)
    first = b"Received: by mx\r\n" + mail.compose(text, headers="X-Mailer: One\r\n", message_id=1)
    person.put("INBOX", first)
    person.move("INBOX", "Junk")
    assert person.look() == totals(1, 0)
    encoded = base64.b64encode(text.encode()).decode()
    part = f"--x\r\nContent-Transfer-Encoding: base64\r\n\r\n{encoded}\r\n--x--"
    person.put(
        "INBOX",
        mail.compose(part, headers="Content-Type: multipart/mixed; boundary=x\r\n", message_id=1),
    )
    assert person.look() == totals(0, 1)
    person.site.assert_sound()


def test_there_and_back_and_there_again(person):
    person.put("INBOX", mail.ham())
    for source, target, learned in (
        ("INBOX", "Junk", totals(1, 0)),
        ("Junk", "INBOX", totals(0, 1)),
    ) * 2:
        person.move(source, target)
        assert person.look() == learned


def test_a_reused_message_id_or_a_second_delivery_is_no_rescue(person):
    person.put("INBOX", b"Received: by mx id 1\r\n" + mail.compose("pitch", message_id=1))
    person.move("INBOX", "Junk")
    person.look()
    person.put(
        "INBOX",
        mail.compose("another pitch", message_id=1),
        b"Received: by mx id 2\r\n" + mail.compose("pitch", message_id=1),
    )
    assert person.look() == totals(1, 0)


def test_case_5_a_new_uidvalidity_repeats_nothing_and_loses_nothing(person):
    old = [mail.spam(n) for n in range(10)]
    person.client.create_folder("Spam")
    person.put("Spam", *old)
    assert person.look() == totals(10, 0)
    person.site.learn(HAM, old[0], basis=Basis.STATED)
    person.client.delete_folder("Spam")
    person.client.create_folder("Spam")
    person.put("Spam", *old, mail.spam())
    assert person.look() == totals(10, 1)
    assert person.lessons_taught == 11


def test_case_6_folders_as_clients_name_them(person):
    for number, name in enumerate(
        ["spam", "INBOX/Junk", "Courrier indésirable", "Quarantine", "Ours"]
    ):
        person.client.create_folder(name)
        person.put(name, mail.spam(number))
    assert person.look(junk_folders=("ours",)) == totals(5, 0)
    person.client.create_folder("Papierkorb")
    person.move("spam", "Papierkorb")
    assert person.look() == totals(5, 0)


def test_case_6_special_use_outranks_a_name_and_covers_subfolders():
    folders = {
        "INBOX.Junk": [],
        "Spam": ["\\archive"],
        "Old": ["\\trash"],
        "Old.2020": [],
        "Junkyard": [],
    }
    roles = roles_of(folders, ".", ImapSettings(host=HOST))
    assert list(roles.values()) == [Role.JUNK, Role.MAIL, Role.TRASH, Role.TRASH, Role.MAIL]


def test_case_9_first_contact_learns_junk_and_the_newest_read_mail(newcomer):
    newcomer.client.create_folder("Sent")
    newcomer.put("Junk", *map(mail.spam, range(8)), FILED + mail.spam("our own filing"))
    newcomer.put("INBOX", mail.ham("unread"))
    newcomer.put("Trash", mail.ham("deleted"), flags=[SEEN])
    for day in range(1, 9):
        newcomer.client.append(
            ("Sent", "Archive")[day % 2], mail.ham(day), [SEEN], datetime(2026, 1, day)
        )
    assert newcomer.look(first_contact_limit=5) == totals(5, 5)
    assert [newcomer.site.label_of(mail.ham(day)) for day in (3, 4, 8)] == [None, HAM, HAM]
    newcomer.move("Junk", "INBOX")
    assert newcomer.look() == totals(0, 14)


def test_read_mail_left_in_place_confirms_and_unread_mail_does_not(person, monkeypatch):
    person.site.learn(SPAM, mail.spam("reported by another"))
    person.put(
        "INBOX",
        mail.ham(),
        mail.spam("reported by another"),
        FILED + mail.spam("not filed"),
        flags=[SEEN],
    )
    person.put("Junk", FILED + mail.spam(), flags=[SEEN])
    person.put("INBOX", mail.ham("unread"))
    person.put("Junk", FILED + mail.spam("unread"))
    assert person.look() == totals(1, 0)
    later = time.time() + 4 * 86400
    monkeypatch.setattr("time.time", lambda: later)
    assert person.look() == totals(2, 1)
    assert person.site.label_of(mail.ham()) == HAM


@pytest.mark.parametrize("how", ["undo", "forget"])
def test_a_vote_taken_back_is_not_inferred_again_from_mail_left_in_junk(person, monkeypatch, how):
    person.put("INBOX", mail.ham(), flags=[SEEN])
    person.move("INBOX", "Junk")
    assert person.look() == totals(1, 0)
    if how == "undo":
        person.site.learner.undo(person.user)
    else:
        person.site.learn(None, mail.ham())
    person.put("Junk", FILED + mail.spam(), flags=[SEEN])
    assert person.look() == totals(0, 0)
    later = time.time() + 4 * 86400
    monkeypatch.setattr("time.time", lambda: later)
    assert person.look() == totals(1, 0)
    assert (person.site.label_of(mail.ham()), person.site.label_of(mail.spam())) == (None, SPAM)


def test_case_12_a_trap_teaches_and_our_own_filing_does_not(person):
    person.client.create_folder("Honeypot")
    person.put("Junk", FILED + mail.spam(1))
    person.put("INBOX", FILED + mail.spam(2))
    person.put("Honeypot", FILED + mail.spam(3))
    assert person.look(trap_folders=("Honeypot",)) == totals(1, 0)
    assert person.site.label_of(mail.spam(3)) == SPAM


def test_keywords_count(person):
    person.put("INBOX", mail.spam())
    person.look()
    person.client.set_flags(person.all_in("INBOX"), ["$Junk"])
    assert person.look() == totals(1, 0)
    person.client.set_flags(person.all_in("INBOX"), ["$NotJunk"])
    assert person.look() == totals(0, 1)


def test_the_mailbox_is_never_changed(person):
    person.put("Junk", mail.spam(1))
    person.put("Junk", mail.spam(2), flags=[DELETED])
    assert person.look() == totals(1, 0)
    uids = person.all_in("Junk")
    assert list(person.client.get_flags(uids).values()) == [(b"\\Recent",), (DELETED, b"\\Recent")]


def watching(person, settings):
    """A daemon that has made first contact."""
    daemon = Daemon(settings, person.site.url)
    wait_for(person.site.notes)
    return daemon


def test_idle_hears_a_move_and_survives_a_dropped_connection(newcomer, dovecot):
    with watching(newcomer, dovecot.watch_settings(newcomer.user, poll_seconds=3600)):
        newcomer.put("INBOX", mail.spam())
        newcomer.move("INBOX", "Junk")
        wait_for(lambda: newcomer.site.totals() == totals(1, 0))
        dovecot.stop()
        dovecot.start()
        newcomer.client = dovecot.client(newcomer.user)
        newcomer.move("Junk", "INBOX")
        wait_for(lambda: newcomer.site.totals() == totals(0, 1))


def test_case_10_a_huge_move_survives_a_kill_with_two_daemons_and_mail_flowing(
    newcomer, dovecot, sink, url
):
    newcomer.site, port = Site(url), free_port()
    settings = dovecot.watch_settings(newcomer.user)
    proxy = proxy_table(port, sink.port)
    newcomer.put("INBOX", *map(mail.spam, range(2000)))
    with watching(newcomer, settings) as killed, Daemon(settings + proxy, url):
        newcomer.move("INBOX", "Junk")
        wait_for(lambda: newcomer.site.totals()["spam"])
        killed.kill()
        killed.start()
        assert send(port, mail.ham()).startswith(b"250")
        wait_for(lambda: newcomer.site.totals() == totals(2000, 0), 90)
        assert newcomer.site.head.serial == 2000


def test_master_login_tokens_polling_and_a_bad_account_beside_them(newcomer, dovecot, tmp_path):
    others = [Person(dovecot, newcomer.site) for _ in range(3)]
    for number, each in enumerate([newcomer, *others]):
        each.put("Junk", mail.spam(number))
    (tmp_path / "users").write_text(f"{newcomer.user}\r\n\r\n{others[0].user}\r\n")
    (tmp_path / "wrong").write_text("guessed")
    (tmp_path / "secrets_master").write_bytes((dovecot.folder / "master").read_bytes())
    table = f'[[imap]]\nhost = "{HOST}"\nport = {dovecot.port}\ntls = "starttls"\n'
    trusting = f'{table}ca_file = "{dovecot.ca_file}"\n'
    settings = (
        "[daemon]\nimap_idle_connections = 0\n"
        f'{trusting}user = "locked"\npassword_file = "{tmp_path}/wrong"\n'
        f'{trusting}master_user = "watcher"\nusers_file = "{tmp_path}/users"\n'
        'password_file = "secrets/master"\n'
        f'{trusting}user = "{others[1].user}"\ntoken_command = ["echo", "{PASSWORD}"]\n'
        f'{table}user = "{others[2].user}"\npassword_file = "{dovecot.folder}/password"\n'
    )
    with Daemon(
        settings, newcomer.site.url, environment={"CREDENTIALS_DIRECTORY": str(tmp_path)}
    ) as daemon:
        wait_for(lambda: newcomer.site.totals() == totals(3, 0))
        wait_for(lambda: "'locked'" in daemon.log and "CERTIFICATE_VERIFY_FAILED" in daemon.log)
        assert "guessed" not in daemon.log
        assert b"login as locked failed" in daemon.run("doctor", status=78).stdout


def test_doctor_finds_an_account_without_junk(newcomer, dovecot):
    with Daemon(
        dovecot.watch_settings(newcomer.user) + 'ignore_folders = ["Junk"]', start=False
    ) as daemon:
        assert b"has no Junk folder" in daemon.run("doctor", status=78).stdout
