"""A message that kills a process twice is set aside, and no other message is."""

import os
import signal
import threading
import time
from contextlib import suppress

import pytest

from bayesmilter.daemon import quarantine
from bayesmilter.daemon.parse_guard import GuardedFilter, ParseGuard
from bayesmilter.daemon.quarantine import ParseCall, Quarantine
from bayesmilter.delivery import Delivery
from bayesmilter.lesson import SPAM
from bayesmilter.message import mime
from bayesmilter.sources import spool
from tests import mail
from tests.kit import exchange, send
from tests.person import Person
from tests.servers import faulty_daemon
from tests.servers.basics import wait_for
from tests.servers.dovecot import Dovecot
from tests.servers.running import Running

QUARANTINED = "quarantined a message that has killed a process twice: "


class FaultyDaemon(Running):
    def __init__(self, sink, store, more=""):
        super().__init__(sink, store, more, command=faulty_daemon.COMMAND)
        self.spool = self.folder / "spool"

    def count_faults(self, fault):
        path = self.folder / "faults"
        return path.read_text().split().count(fault) if path.exists() else 0

    def wait_for_deaths(self, expected_count):
        wait_for(lambda: self.log.count("replacing it") >= expected_count)

    def release_slow_messages(self):
        (self.folder / "release").touch()


def compose_faulty(fault):
    return mail.spam(fault, headers=f"X-Fault: {fault}\r\n")


def compose_tell(raw):
    return b"TELL SPAMC/1.5\r\nMessage-class: spam\r\nSet: local\r\nUser: anna\r\n\r\n" + raw


@pytest.mark.parametrize("fault", ["crash", "hang", "hang-with-gil"])
def test_a_spool_file_that_kills_the_trainer_twice_is_set_aside(sink, site, fault):
    settings = "stuck_seconds = 3" if "hang" in fault else ""
    with FaultyDaemon(sink, site.url, settings) as daemon:
        for raw in (mail.spam("earlier"), compose_faulty(fault), mail.spam("later")):
            spool.leave(daemon.spool, "spam", "anna", raw)
        wait_for(lambda: not spool.waiting(daemon.spool), seconds=60)
        assert site.label_of(mail.spam("earlier")) == site.label_of(mail.spam("later")) == SPAM
        assert daemon.count_faults(fault) == 2
        [failed_path] = spool.list_failed(daemon.spool)
        name = f"spool file {failed_path.with_suffix('')}, Message-ID <{fault}.1@sender.example>"
        assert QUARANTINED + name in daemon.log
        assert mail.text(SPAM, f"subject {fault}", 4) not in daemon.log


@pytest.mark.needs("dovecot")
def test_an_imap_message_that_kills_the_trainer_twice_is_skipped(sink, site):
    with Dovecot() as dovecot:
        user = Person(dovecot, site)
        user.put("Junk", mail.spam("earlier"), compose_faulty("kill"), mail.spam("later"))
        user.client.logout()
        with FaultyDaemon(sink, site.url, dovecot.watch_settings(user.user, 1)) as daemon:
            wait_for(lambda: site.label_of(mail.spam("earlier")) == SPAM, seconds=60)
            assert site.label_of(mail.spam("later")) == SPAM
            assert daemon.count_faults("kill") == 2
            name = f"IMAP account {user.user!r}, Message-ID <kill.1@sender.example>"
            assert QUARANTINED + name in daemon.log


def test_the_quarantine_is_reported_outlasts_a_restart_and_can_be_retried(sink, site):
    raw = compose_faulty("slow")
    with FaultyDaemon(sink, site.url) as daemon:
        spool.leave(daemon.spool, "spam", "anna", raw)
        wait_for(lambda: daemon.count_faults("slow") == 1)
        os.kill(daemon.children()[-1], signal.SIGKILL)
        daemon.wait_for_deaths(1)
        wait_for(lambda: daemon.count_faults("slow") == 2)
        daemon.stop()  # neither blames the suspect nor forgets it
        daemon.start()
        wait_for(lambda: daemon.count_faults("slow") == 3)
        os.kill(daemon.children()[-1], signal.SIGKILL)
        [failed_path] = wait_for(lambda: spool.list_failed(daemon.spool))

        wait_for(lambda: daemon.get("/health")[1].startswith("degraded: quarantined messages: 1"))
        assert daemon.metric("quarantined_messages") == daemon.metric("spool_failed_files") == 1
        assert str(failed_path).encode() in daemon.run("doctor", status=78).stdout
        assert b"EX_DATAERR" in exchange(daemon.spamd, compose_tell(raw), finish=True)

        daemon.release_slow_messages()
        assert daemon.verdict(raw) == "spam"  # it has killed no scan
        (daemon.folder / "quarantine.json").unlink()
        daemon.run("reload")
        failed_path.rename(failed_path.with_suffix(""))
        wait_for(lambda: site.label_of(raw) == SPAM)
        wait_for(lambda: daemon.get("/health") == (200, "ok\n"))


def test_health_answers_while_the_trainer_is_stuck_and_reloads_blame_no_message(sink, site):
    with FaultyDaemon(sink, site.url, "stuck_seconds = 600") as daemon:
        spool.leave(daemon.spool, "spam", "anna", compose_faulty("hang-with-gil"))
        wait_for(lambda: daemon.count_faults("hang-with-gil") == 1)
        status_code, body = daemon.get("/health")
        assert (status_code, "the trainer does not respond" in body) == (503, True)
        assert (daemon.metric("healthy"), daemon.metric("spooled_lessons")) == (0, 1)
        for attempt_count in (2, 3):
            daemon.process.send_signal(signal.SIGHUP)
            wait_for(lambda n=attempt_count: daemon.count_faults("hang-with-gil") == n)
        assert not (daemon.folder / "quarantine.json").exists()


def test_a_delivery_that_kills_two_workers_is_then_passed_on_unscanned(sink, trained_url):
    def compose_attempt(number):
        received = (
            f"Received: from a.example by mx.example.org (Postfix) id 4F2A{number}; Monday\r\n"
        )
        return received.encode() + compose_faulty("crash")

    with FaultyDaemon(sink, trained_url) as daemon:
        for number in (1, 2):
            with suppress(ConnectionError):
                assert send(daemon.port, compose_attempt(number)) == b""
            daemon.wait_for_deaths(number)
        assert f"{QUARANTINED}queue_id=4F2A2, Message-ID <crash.1@sender.example>" in daemon.log
        assert send(daemon.port, compose_attempt(3)).startswith(b"250")
        delivered = sink.take().raw
        assert mail.verdict_of(delivered) == "unscanned"
        assert mail.without_our_headers(delivered) == compose_attempt(3)
        request = b"SYMBOLS SPAMC/1.5\r\n\r\n" + compose_faulty("crash")
        assert b"BAYES_UNSCANNED" in exchange(daemon.spamd, request, finish=True)
        assert daemon.verdict(mail.spam()) == "spam"
        assert daemon.count_faults("crash") == 2


def test_a_report_that_was_in_flight_beside_the_killer_is_still_learned(sink, site):
    with FaultyDaemon(sink, site.url) as daemon:
        daemon.reload(daemon.settings.replace("workers = 2", "workers = 1"))
        wait_for(lambda: len(daemon.children()) == 3)
        request = compose_tell(compose_faulty("slow"))
        client = threading.Thread(target=exchange, args=[daemon.spamd, request, True])
        client.start()
        wait_for(lambda: daemon.count_faults("slow") == 1)
        assert exchange(daemon.spamd, compose_tell(compose_faulty("kill")), finish=True) == b""
        client.join()
        daemon.wait_for_deaths(1)
        assert "retried in isolation: 2" in daemon.log

        client = threading.Thread(target=exchange, args=[daemon.spamd, request, True])
        killer_request = compose_tell(compose_faulty("kill"))
        killer = threading.Thread(target=exchange, args=[daemon.spamd, killer_request, True])
        client.start()
        wait_for(lambda: daemon.count_faults("slow") == 2)
        killer.start()
        daemon.release_slow_messages()
        killer.join()
        client.join()
        daemon.wait_for_deaths(2)
        assert daemon.metric("quarantined_messages") == 1
        assert f"{QUARANTINED}TELL by 'anna', Message-ID <kill.1@sender.example>" in daemon.log
        assert b"EX_OK" in exchange(daemon.spamd, request, finish=True)
        assert site.label_of(compose_faulty("slow")) == SPAM


def test_a_batch_is_retried_one_by_one_and_only_the_killer_is_unscanned(site, monkeypatch):
    guard = ParseGuard(Quarantine())
    site.copy.refresh()
    filter_ = GuardedFilter(guard, site.copy, site.people, site.directory, site.settings)
    batch = [Delivery(raw) for raw in (mail.ham(), compose_faulty("crash"), mail.spam())]
    parse = mime.parse

    def parse_or_die(raw, *arguments, **options):
        if b"X-Fault" in raw:
            guard.quarantine.record_death(guard.published_calls.read())
            raise SystemExit
        return parse(raw, *arguments, **options)

    monkeypatch.setattr(mime, "parse", parse_or_die)
    for _ in range(2):
        with pytest.raises(SystemExit):
            filter_.judge_all(batch)
    verdicts = [decision.shared.kind for decision in filter_.judge_all(batch)]
    assert verdicts == ["ham", "unscanned", "spam"]


def test_a_suspect_never_overlaps_another_message():
    guard, observed_calls = ParseGuard(Quarantine()), []

    def parse_repeatedly(key):
        for _ in range(200):
            with guard.track_keys([key], "suspect" if key < 2 else ""):
                os.sched_yield()
                observed_calls.append(guard.published_calls.read() if key < 2 else None)

    threads = [threading.Thread(target=parse_repeatedly, args=[key]) for key in range(5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [len(calls) for calls in observed_calls if calls is not None] == [1] * 400


def test_entries_are_bounded_expire_and_are_dropped_by_an_upgrade(tmp_path, monkeypatch):
    table = Quarantine()
    table.load_entries(tmp_path)
    table.record_death(ParseCall(0, [key], "\U0001f600" * 520) for key in range(1500))
    table.record_death([ParseCall(0, list(range(1500)), "")])
    table.load_entries(tmp_path)
    entries = table.get_entries()
    assert list(entries.quarantined) == list(entries.suspects) == list(range(500, 1500))

    path = tmp_path / "quarantine.json"
    saved = path.read_text()
    for content in (saved.replace(quarantine.VERSION, "0.1", 1), saved[:100]):
        path.write_text(content)
        table.load_entries(tmp_path)
        assert not table.get_entries().quarantined

    path.write_text(saved)
    table.load_entries(tmp_path)
    next_week = time.time() + 7 * 86400 + 1
    monkeypatch.setattr(time, "time", lambda: next_week)
    table.expire_entries()
    assert not table.get_entries().quarantined


def test_the_quarantine_works_when_its_file_cannot_be_written(tmp_path):
    table = Quarantine()
    table.load_entries(tmp_path / "missing")
    table.record_death([ParseCall(0, [7], "a message")])
    assert list(table.get_entries().quarantined) == [7]


def test_only_the_newest_failed_spool_files_are_kept(site, tmp_path):
    directory = tmp_path / "spool"
    directory.mkdir()
    for number in range(1000, 2000):
        (directory / f"{number}.spam.failed").touch()
    os.mkfifo(directory / f"2{'0' * 248}.spam")
    spool.drain(directory, site.learner)
    failed_paths = spool.list_failed(directory)
    assert (len(failed_paths), failed_paths[0].name) == (1000, "1001.spam.failed")

    os.truncate(directory / "1500.spam.failed", 257 << 20)
    (directory / "3000.ham").mkdir()
    spool.drain(directory, site.learner)
    assert spool.list_failed(directory)[0].name == "1501.spam.failed"
