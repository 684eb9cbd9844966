"""Signals, workers, systemd's protocols, metrics, and a store that is away."""

import os
import re
import signal
import socket
import subprocess
import time
from contextlib import ExitStack

import pytest

from bayesmilter.files import write_whole
from bayesmilter.lesson import SPAM
from bayesmilter.sources import spool
from tests import mail
from tests.kit import Site, Smtp, exchange, send
from tests.servers.basics import CONFIG, HOST, Server, free_port, is_listening, program, wait_for
from tests.servers.daemon import Daemon, run
from tests.servers.running import Running


def test_another_processs_lessons_reach_the_workers(sink, url):
    with Running(sink, url) as daemon:
        assert daemon.verdict(mail.spam()) == "untrained"
        site = Site(url).train()
        wait_for(lambda: daemon.verdict(mail.spam()) == "spam")
        site.learn(SPAM, mail.ham())
        wait_for(lambda: daemon.verdict(mail.ham()) == "spam")


def test_sigterm_finishes_the_message_in_flight(sink, trained_url):
    with Running(sink, trained_url) as daemon, Smtp(daemon.port) as busy, Smtp(daemon.port) as idle:
        busy.begin()
        daemon.process.terminate()
        assert idle.reply().startswith(b"421")
        wait_for(lambda: not is_listening(daemon.port))
        assert busy.say(mail.spam() + b".").startswith(b"250")
        assert daemon.process.wait() == 0
    assert mail.verdict_of(sink.take().raw) == "spam"


def test_sighup_reloads_and_a_bad_file_leaves_the_old_settings(sink, trained_url):
    with Running(sink, trained_url) as daemon, Smtp(daemon.port) as old_session:
        daemon.reload(daemon.settings + "[scoring]\nodds = 1e30")
        wait_for(lambda: daemon.verdict(mail.spam()) == "unsure")
        assert old_session.send(mail.spam()).startswith(b"250")
        sink.take()
        daemon.reload("[scoring]\nods = 9")
        assert "did you mean odds" in daemon.log
        assert daemon.verdict(mail.spam()) == "unsure"


def test_reload_says_whether_it_worked_and_a_dead_store_changes_nothing(sink, redis):
    Site(redis.url).train()
    with Running(sink, redis.url) as daemon, Server() as taken:
        assert daemon.verdict(mail.spam()) == "spam"
        for added, cause in (
            ("[scoring]\nods = 9", b"did you mean odds"),
            (f'[milter]\nlisten = "{HOST}:{sink.port}"', b"already in use"),
            (f'[milter]\nlisten = "unix:{taken.folder}/no/such"', b"cannot listen"),
        ):
            daemon.config.write_text(daemon.settings + added)
            assert cause in daemon.run("reload", status=78).stderr
        daemon.config.write_text(daemon.settings.replace("[store]", '[store]\nprefix = "new"'))
        with redis.frozen():
            assert b"could not read the store" in daemon.run("reload", status=78).stderr
            assert daemon.verdict(mail.spam()) == "spam"
        daemon.config.write_text(daemon.settings + "[scoring]\nodds = 1e30")
        daemon.run("reload")
        assert daemon.verdict(mail.spam()) == "unsure"
        daemon.stop()
        assert b"no daemon" in daemon.run("reload", status=78).stderr


def test_a_storm_of_reloads_piles_up_no_processes_and_passes_nothing_unscanned(sink, site):
    with Running(sink, site.url) as daemon, ExitStack() as sessions:
        counts = []
        for number in range(30):
            changed = daemon.settings + f"[scoring]\nwords = {5 + number % 6}"
            write_whole(daemon.config, changed.encode())
            daemon.process.send_signal(signal.SIGHUP)
            sessions.enter_context(Smtp(daemon.port))  # which holds an old worker back
            time.sleep(0.05)
            reply = send(daemon.port, mail.spam())
            assert reply.startswith(b"421") or mail.verdict_of(sink.take().raw) == "spam"
            counts.append(len(daemon.children()))
        daemon.run("reload")
        assert max(counts) <= 3 * 2 + 2 * 2
        assert b"configuration has changed" not in daemon.run("doctor", status=None).stdout


def test_a_unix_socket_outlasts_reloads(trained_url, tmp_path):
    settings = f'[spamd]\nlisten = "unix:{tmp_path}/s"\n[daemon]\nworkers = 1'
    with Daemon(settings, trained_url) as daemon, socket.socket(socket.AF_UNIX) as client:
        daemon.reload(settings)
        wait_for(lambda: len(daemon.children()) == 2)
        client.connect(f"{tmp_path}/s")
        client.sendall(b"PING SPAMC/1.5\r\n\r\n")
        assert b"PONG" in client.recv(99)


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_case_19_dead_and_stuck_processes_are_replaced(sink, trained_url, blow):
    with Running(sink, trained_url, "stuck_seconds = 3") as daemon:
        for child in daemon.children():
            os.kill(child, blow)
        assert daemon.verdict(mail.spam()) == "spam"
        wait_for(lambda: daemon.metric("restarts_total") == 4)


def test_no_worker_outlives_a_killed_supervisor(sink, trained_url):
    with Running(sink, trained_url) as daemon:
        daemon.kill()
        wait_for(lambda: not (is_listening(daemon.port) or is_listening(daemon.metrics_port)))
        daemon.start()
        assert daemon.verdict(mail.spam()) == "spam"


def test_a_port_in_use_is_a_configuration_error(sink, trained_url):
    with Running(sink, trained_url) as daemon:
        assert b"already in use" in daemon.run("serve", status=78).stderr


def test_case_19_a_frozen_redis_keeps_verdicts_and_drops_no_lesson(sink, redis):
    site = Site(redis.url).train()
    tell = b"TELL SPAMC/1.5\r\nMessage-class: spam\r\nSet: local\r\n\r\n" + mail.spam("told")
    with Running(sink, redis.url) as daemon:
        wait_for(lambda: list(daemon.folder.glob("counts-*")))
        with redis.frozen():
            assert daemon.verdict(mail.spam()) == "spam"
            assert b"EX_TEMPFAIL" in exchange(daemon.spamd, tell, finish=True)
            spool.leave(daemon.folder / "spool", "spam", "anna", mail.spam("spooled"))
            wait_for(lambda: daemon.metric("store_up") == 0 and daemon.get("/health")[0] == 503)
            assert daemon.metric("spooled_lessons") == 1
            daemon.stop()
            daemon.start()
            assert daemon.verdict(mail.spam()) == "spam"
        wait_for(lambda: site.label_of(mail.spam("spooled")) == SPAM)
        wait_for(lambda: daemon.get("/health") == (200, "ok\n"))


def test_case_19_with_no_counts_at_all_mail_is_delivered_unscanned(sink, redis):
    with redis.frozen(), Running(sink, redis.url) as daemon:
        assert daemon.verdict(mail.spam()) == "unscanned"
        assert daemon.metric("verdicts_total", gateway="proxy", verdict="unscanned") == 1


def test_metrics_count_corrections_and_serve_the_alerts(sink, redis):
    Site(redis.url).train()
    with Running(sink, redis.url) as daemon:
        send(daemon.port, mail.spam())
        spool.leave(daemon.folder / "spool", "ham", "anna", sink.take().raw)
        wait_for(lambda: daemon.metric("store_messages", label="ham") == 61)
        assert (
            daemon.metric("corrections_total", label="ham")
            == daemon.metric("scoring_seconds_count")
            == 1
        )
        for name in re.findall(r"bayesmilter_\w+", (CONFIG / "alerts.yml").read_text()):
            assert f"\n{name}" in daemon.get("/metrics")[1]


def test_the_spool_follows_no_link(sink, site, tmp_path):
    (tmp_path / "private").write_bytes(b"anna\n\n" + mail.spam())
    with Running(sink, site.url) as daemon:
        spool.leave(daemon.folder / "spool", "ham", "anna", mail.ham())
        (daemon.folder / "spool/1.spam").symlink_to(tmp_path / "private")
        wait_for(lambda: not spool.waiting(daemon.folder / "spool"))
    assert site.totals() == {"spam": 60, "ham": 61}


@pytest.mark.needs("systemd-analyze")
def test_socket_activation_readiness_and_the_watchdog(sink, trained_url, tmp_path):
    port = free_port()
    variables = [
        f"NOTIFY_SOCKET={tmp_path}/notify",
        "WATCHDOG_USEC=400000",
        "STATE_DIRECTORY",
        "LD_LIBRARY_PATH",
    ]
    activate = [
        program("systemd-socket-activate"),
        "-l",
        f"{HOST}:{port}",
        "--fdname=proxy",
        *(f"-E{v}" for v in variables),
    ]
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager,
        Running(sink, trained_url, wrapper=activate, start=False) as daemon,
    ):
        manager.bind(f"{tmp_path}/notify")
        manager.settimeout(30)
        daemon.start(wait=False)
        wait_for(lambda: "Listening on" in daemon.log)
        daemon.port = port
        assert daemon.verdict(mail.spam()) == "spam"
        assert [manager.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        daemon.process.terminate()
        wait_for(lambda: manager.recv(99) == b"STOPPING=1", pause=0)


@pytest.mark.needs("systemd-analyze")
@pytest.mark.parametrize("mode", ["milter", "after-queue"])
def test_the_written_units_are_valid_and_hardened(tmp_path, mode):
    run("setup", mode, "--write", tmp_path)
    units = sorted((tmp_path / "systemd").glob("bayesmilter*"))
    assert len(units) == 5
    verified = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (verified.returncode, "bayesmilter" in verified.stderr) == (0, False), verified.stderr
    subprocess.run(
        ["systemd-analyze", "security", "--offline=true", "--threshold=20", units[-1]], check=True
    )


@pytest.mark.needs("promtool")
def test_the_alert_rules_are_valid():
    assert b"SUCCESS" in subprocess.check_output(
        [program("promtool"), "check", "rules", CONFIG / "alerts.yml"]
    )
