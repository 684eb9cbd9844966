"""The watcher leaves a server room for its people, and keeps learning from an awkward one."""

import os
import random
import re
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from bayesmilter.imap.session import IMAP_ERRORS, RefusedError
from bayesmilter.lesson import SPAM
from tests import mail
from tests.kit import Site
from tests.person import SEEN, Person
from tests.servers.basics import HOST, wait_for
from tests.servers.daemon import Daemon
from tests.servers.dovecot import Dovecot
from tests.servers.running import Running
from tests.servers.scripted_imap import EXCHANGE, ScriptedImap, as_exchange

pytestmark = pytest.mark.needs("dovecot")

ACL = "mail_plugins = acl\nplugin {\n  acl = vfile\n}\n"
UNAVAILABLE = b"NO [UNAVAILABLE] Temporary failure"


@pytest.fixture(scope="module")
def dovecot():
    with Dovecot("master-login.conf", extra=ACL) as server:
        yield server


@pytest.fixture
def person(relayed_user):
    return relayed_user


def table(port, password_file, more, poll_seconds=0.2):
    return (
        f'[[imap]]\nhost = "{HOST}"\nport = {port}\ntls = "none"\n'
        f'password_file = "{password_file}"\npoll_seconds = {poll_seconds}\n{more}\n'
    )


def watch(person, **options):
    settings = table(
        person.port, person.dovecot.folder / "password", f'user = "{person.user}"', **options
    )
    daemon = Daemon(settings, person.site.url)
    wait_for(person.site.notes)
    return daemon


def connections_to(port):
    lines = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines())
    return len(
        {words[1] for words in lines if words[2].endswith(f":{port:04X}") and words[3] == "01"}
    )


def many_users(dovecot, count, poll_seconds):
    users = ", ".join(f'"{dovecot.new_user()}"' for _ in range(count))
    return dovecot.watch_settings("", poll_seconds) + f"users = [{users}]\n"


def test_more_accounts_than_dovecot_has_logins_take_at_most_20_connections(tmp_path):
    site = Site(f"sqlite:///{tmp_path}/imap.sqlite")
    with Dovecot() as dovecot, Daemon(many_users(dovecot, 120, 60), site.url):
        counts = []
        wait_for(
            lambda: counts.append(connections_to(dovecot.tls_port)) or len(site.notes()) == 120,
            90,
        )
        assert 15 <= max(counts) <= 20
        dovecot.client("anna", tls=True).logout()


def test_the_watcher_gives_way_when_the_server_is_full_and_goes_on_learning(tmp_path):
    site = Site(f"sqlite:///{tmp_path}/imap.sqlite")
    with (
        Dovecot(extra="service imap-login {\n  process_limit = 8\n}\n") as dovecot,
        Daemon(many_users(dovecot, 4, 1), site.url) as daemon,
        ExitStack() as people,
    ):
        wait_for(lambda: len(site.notes()) == connections_to(dovecot.tls_port) == 4)
        for number in range(4):
            people.enter_context(dovecot.client(f"early{number}", tls=True))
        wait_for(lambda: "is full" in daemon.log, 60)

        def log_in():
            try:
                return dovecot.client("user0@example.org", tls=True)
            except IMAP_ERRORS:
                return None  # Dovecot drops clients for a moment after it has been full

        for _ in range(3):
            client = people.enter_context(wait_for(log_in))
        client.append("Junk", mail.spam())
        wait_for(lambda: site.label_of(mail.spam()) == SPAM, 60)


@pytest.mark.parametrize("lists_keywords", [True, False])
def test_exchange_refuses_keyword_searches(person, lists_keywords):
    person.relay.answer, person.relay.capabilities = as_exchange, EXCHANGE
    person.put("INBOX", mail.spam(), flags=["$NotJunk"] * lists_keywords)
    with watch(person) as daemon:
        person.move("INBOX", "Junk")
        wait_for(lambda: person.site.label_of(mail.spam()) == SPAM)
        assert "warning" not in daemon.log
    assert sum(b"KEYWORD" in command for command in person.relay.commands) == lists_keywords


@pytest.mark.parametrize("answer", [UNAVAILABLE, b"NO Server error"])
def test_a_refusal_of_any_one_command_loses_no_move(person, answer):
    person.look()
    for refused in range(1, 200):
        person.deliver(mail.spam(refused))
        person.move("INBOX", "Junk")
        person.relay.commands.clear()
        person.relay.answer = lambda _, n=refused: len(person.relay.commands) == n and answer
        with suppress(*IMAP_ERRORS):
            person.look()
        was_refused = len(person.relay.commands) >= refused
        person.relay.answer = lambda _: None
        assert person.look()["spam"] == refused, person.relay.commands[refused - 1]
        if not was_refused:
            break
    assert 20 < refused < 199


def test_a_folder_or_message_that_stays_refused_does_not_stop_the_account(person):
    def work_until_settled(account, session):
        for _ in range(20):
            try:
                if not account.work(session):
                    return
            except RefusedError:
                continue
        raise AssertionError("it never settled")

    person.look()
    person.put("Junk", mail.spam("damaged"), mail.spam())
    damaged = re.compile(rb'STATUS "Archive"|FETCH (\d+,)?1[ ,]')
    person.relay.answer = lambda command: (
        damaged.search(command) and b"NO [SERVERBUG] Internal error"
    )
    account, session = person.watcher()
    with closing(session):
        work_until_settled(account, session)
    assert person.site.totals() == {"spam": 1, "ham": 0}
    assert "cannot read 'Archive'" in account.shortcoming


def test_the_shipped_master_login_works_under_acls_and_another_fails_aloud(person, sink, tmp_path):
    person.put("Junk", mail.spam())
    master = f'master_user = "watcher"\nusers = ["{person.user}"]'
    with Daemon(table(person.port, person.dovecot.folder / "master", master), person.site.url):
        wait_for(lambda: person.site.label_of(mail.spam()) == SPAM)
    plain = "passdb {\n  driver = passwd-file\n  master = yes\n  args = FOLDER/master-users\n}\n"
    with (
        Dovecot(extra=ACL + plain) as strict,
        ScriptedImap(strict.port) as relay,
        Running(
            sink, person.site.url, table(relay.port, strict.folder / "master", master)
        ) as daemon,
    ):
        wait_for(lambda: daemon.log.count("ACL plugin") >= 3)
        assert len(relay.commands) < 50
        assert daemon.get("/health")[0] == 503
        assert b"ACL plugin" in daemon.run("doctor", status=78).stdout


def test_a_move_announced_in_one_packet_with_the_idle_continuation_is_learned(person):
    is_first_idle, drops_notifications = True, False

    def announce_with_continuation(line):
        nonlocal is_first_idle, drops_notifications
        if line.startswith(b"+ idling") and is_first_idle:
            is_first_idle, drops_notifications = False, True
            person.put("Junk", mail.spam())
            return line + b"* 1 EXISTS\r\n"
        drops_notifications = drops_notifications and line.startswith(b"* ")
        return b"" if drops_notifications else line

    person.relay.rewrite = announce_with_continuation
    with watch(person, poll_seconds=3600):
        wait_for(lambda: person.site.label_of(mail.spam()) == SPAM)


def test_a_server_whose_counts_never_agree_causes_no_loop(person):
    person.relay.rewrite = lambda line: re.sub(rb"^\* \d+ EXISTS", b"* 7 EXISTS", line)
    with watch(person, poll_seconds=3600):
        wait_for(lambda: b"IDLE\r\n" in person.relay.commands)
        assert len(person.relay.commands) < 100


def test_health_and_doctor_tell_of_failing_logins(person, sink, tmp_path):
    password = tmp_path / "password"
    password.write_text("wrong")
    wrong = table(person.dovecot.port, password, 'users = ["a", "b"]')
    with Running(sink, person.site.url, wrong) as daemon:
        wait_for(lambda: daemon.metric("imap_accounts", state="failing") == 2)
        status, text = daemon.get("/health")
        assert (status, "login failed" in text) == (503, True)
        password.write_bytes((person.dovecot.folder / "password").read_bytes())
        report = daemon.run("doctor", status=78).stdout
        assert b"ok       IMAP 1" in report
        assert b"PROBLEM  daemon: IMAP 1, a: login failed" in report
        daemon.run("reload")
        wait_for(lambda: daemon.get("/health") == (200, "ok\n"))


def test_any_legal_folder_name_is_read(person):
    names = ["a[b", "x]y", "NIL", "007", 'say "hi"', "back\\slash", "{3}", "(a) b", "A&B", "Grüße"]
    names += ["Clients/junk.com", "junk.com"]
    chance = random.Random(0)
    names += [f"{n}" + "".join(chance.choices('[]{}()"\\& -+#é✓x', k=6)) + "z" for n in range(30)]
    for number, name in enumerate(names):
        person.client.create_folder(name)
        person.put(name, mail.ham(number), flags=[SEEN])
    person.client.create_folder("Projects/Spam")
    person.put("Projects/Spam", mail.spam(), flags=[SEEN])
    assert person.look() == {"spam": 0, "ham": len(names)}


def test_a_folder_of_165_000_messages(tmp_path):
    mbox = "mail_location = mbox:~/mail\n"  # one file, as that many would take minutes to write
    with Dovecot(extra=mbox) as dovecot:
        person = Person(dovecot, Site(f"sqlite:///{tmp_path}/imap.sqlite"))
        person.all_in("INBOX")
        start = "From kim@sender.example Sat Jan  2 10:00:00 2027\nStatus: RO\n"
        text = "".join(f"{start}Subject: note {n}\n\ntext {n}\n\n" for n in range(165_000))
        folder = dovecot.folder / "homes" / person.user / "mail"
        for name in ("Old", "Older"):
            (folder / name).write_text(text)
            os.chown(folder / name, folder.stat().st_uid, -1)
            person.put("Junk", mail.spam(name))
            person.look(first_contact_limit=10)
        assert person.site.totals() == {"spam": 2, "ham": 10}
