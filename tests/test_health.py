"""`/health` fails while reports are refused, and `/metrics` outlasts any one source."""

import errno
import os

import pytest

from bayesmilter.daemon.directory_checks import check_spool
from bayesmilter.lesson import SPAM
from bayesmilter.settings import DaemonSettings, Settings
from bayesmilter.sources import spool
from tests import mail
from tests.kit import Site, exchange
from tests.servers.basics import wait_for
from tests.servers.running import Running


def wait_for_problem(daemon, expected_text):
    wait_for(lambda: (reply := daemon.get("/health"))[0] == 503 and expected_text in reply[1])


def wait_until_healthy(daemon):
    wait_for(lambda: daemon.get("/health") == (200, "ok\n"))


def test_a_broken_spool_fails_health_and_other_metrics_are_served(sink, site, tmp_path):
    directory = tmp_path / "spool"
    with Running(sink, site.url, f'spool = "{directory}"') as daemon:
        wait_for_problem(daemon, "No such file or directory")
        directory.touch()
        wait_for_problem(daemon, "Not a directory")
        assert "spooled_lessons" not in daemon.get("/metrics")[1]
        assert (daemon.metric("healthy"), daemon.metric("restarts_total")) == (0, 0)
        wait_for(lambda: daemon.metric("store_messages", label="spam") == 60)
        directory.unlink()
        directory.mkdir()
        directory.chmod(0o2700)
        wait_for_problem(daemon, "its group cannot write")
        assert b"its group cannot write" in daemon.run("doctor", status=78).stdout
        directory.chmod(0o2730)
        wait_until_healthy(daemon)


def test_health_fails_while_the_store_answers_reads_and_refuses_writes(sink, redis):
    Site(redis.url).train()
    request = b"TELL SPAMC/1.5\r\nMessage-class: spam\r\nSet: local\r\n\r\n" + mail.spam()
    with Running(sink, redis.url) as daemon:
        wait_until_healthy(daemon)
        redis.client.config_set("maxmemory", 1)
        assert b"EX_TEMPFAIL" in exchange(daemon.spamd, request, finish=True)
        wait_for_problem(daemon, "maxmemory")
        redis.client.config_set("maxmemory", 0)
        wait_until_healthy(daemon)


def test_blocks_that_only_root_may_use_do_not_count_as_free(tmp_path, monkeypatch):
    settings = Settings(daemon=DaemonSettings(spool=tmp_path))
    assert list(check_spool(settings)) == []
    usage = list(os.statvfs(tmp_path))
    usage[4] = 0  # f_bavail
    monkeypatch.setattr(os, "statvfs", lambda path: os.statvfs_result(usage))
    assert list(check_spool(settings)) == [
        f"the disk of {tmp_path} is full: less than 4 MiB is free"
    ]


def test_an_unreadable_spool_file_waits_and_holds_up_no_other(site, tmp_path, monkeypatch):
    directory, open_path = tmp_path / "spool", os.open
    for seed in ("unreadable", "readable"):
        spool.leave(directory, "spam", "anna", mail.spam(seed))
    unreadable_path = spool.waiting(directory)[0]

    def refuse_one_file(path, *arguments):
        if path == unreadable_path:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return open_path(path, *arguments)

    with monkeypatch.context() as patches:
        patches.setattr(os, "open", refuse_one_file)
        with pytest.raises(PermissionError):
            spool.drain(directory, site.learner)
    assert site.label_of(mail.spam("readable")) == SPAM
    spool.drain(directory, site.learner)
    assert site.label_of(mail.spam("unreadable")) == SPAM
