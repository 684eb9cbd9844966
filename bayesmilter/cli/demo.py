"""`demo`: the real daemon between a mail client and an inbox, on loopback in a temporary folder."""

import os
import queue
import secrets
import signal
import smtplib
import socket
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import SMTP, Envelope, Session

from bayesmilter.cli.common import open_site
from bayesmilter.demo import mail, week
from bayesmilter.errors import BayesmilterError
from bayesmilter.lesson import HAM, SPAM, Basis, Lesson, Vote

_HOST = "127.0.0.1"
_LESSON_SECONDS = 1  # how long the daemon may take to show another process's lesson


class _Inbox:
    def __init__(self) -> None:
        self.delivered: queue.Queue[bytes] = queue.Queue()

    async def handle_DATA(self, server: SMTP, session: Session, envelope: Envelope) -> str:
        self.delivered.put(envelope.original_content or b"")
        return "250 Ok"


def demo(arguments: Namespace) -> None:
    if arguments.console:
        _show_console()
    else:
        _send_through_proxy()


def _show_console() -> None:
    port, password = _free_port(), secrets.token_urlsafe(9)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the folder is removed
    with tempfile.TemporaryDirectory() as folder, suppress(KeyboardInterrupt):
        Path(folder, "password").write_text(password)
        path = Path(folder, "bayesmilter.toml")
        path.write_text(
            f"[store]\nfolder = '{folder}'\n[history]\n[daemon]\nworkers = 1\n"
            f"[site]\nauthserv_id = '{week.VERIFIER}'\n"
            f"[milter]\nlisten = 'unix:{folder}/milter'\n"
            f"[console]\nlisten = '{_HOST}:{port}'\npassword_file = 'password'\n"
        )
        with open_site(Namespace(config=path, store=None)) as site:
            count = week.Week(site).play()
        with _daemon(path) as log:
            print(
                f"A week of a small site: {count} messages, all model-written.\n\n"
                f"  Open      http://{_HOST}:{port}/\n  Password  {password}\n\n"
                "Anna asks where the mail from northwood-timber.example is. Ctrl-C ends the demo.",
                flush=True,
            )
            for line in log:
                print(line, end="", flush=True)
            raise BayesmilterError("the daemon has stopped")


def _send_through_proxy() -> None:
    inbox = _Inbox()
    next_hop = Controller(inbox, _HOST, _free_port(), server_hostname="inbox.example")
    next_hop.start()
    port = _free_port()

    def send(sender: str, subject: str, body: str) -> None:
        with smtplib.SMTP(_HOST, port, "client.example") as client:
            client.sendmail(sender, "anna@example.org", mail.compose(sender, subject, body))
        lines = inbox.delivered.get(timeout=10).decode().splitlines()
        print(
            f"  {subject}\n    {next(line for line in lines if line.startswith('X-Spam-Status'))}"
        )

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "bayesmilter.toml")
        path.write_text(
            f"[store]\nurl = 'sqlite:///{folder}/store.sqlite'\n[scoring]\nmin_messages = 10\n"
            f"[proxy]\nlisten = '{_HOST}:{port}'\nnext_hop = '{_HOST}:{next_hop.port}'\n"
        )
        print(f"Learning {len(mail.SPAM)} spam and {len(mail.HAM)} ham, all model-written.")
        _learn(path, SPAM, [mail.compose(mail.SPAMMER, *each) for each in mail.SPAM])
        _learn(path, HAM, [mail.compose(mail.COLLEAGUE, *each) for each in mail.HAM])
        with _daemon(path):
            print(f"\nSending three new messages through the proxy on {_HOST}:{port}.")
            send(mail.SPAMMER, *mail.NEW_SPAM)
            send(mail.COLLEAGUE, *mail.NEW_HAM)
            send(mail.STRANGER, *mail.SLY_SPAM)
            print("\nThe last was spam of a new kind. Reporting it, and sending a near copy.")
            _learn(path, SPAM, [mail.compose(mail.STRANGER, *mail.SLY_SPAM)])
            time.sleep(_LESSON_SECONDS)
            send(mail.STRANGER, *mail.SLY_SPAM_AGAIN)
    next_hop.stop()


def _learn(path: Path, label: int, messages: list[bytes]) -> None:
    with open_site(Namespace(config=path, store=None)) as site:
        site.learner.cast(Lesson.of_all(messages, Vote.now("", label, Basis.STATED, "demo")))
        site.upkeep.run()


@contextmanager
def _daemon(path: Path) -> Iterator[IO[str]]:
    """Yields its log."""
    command = [sys.executable, "-m", "bayesmilter", "--config", str(path), "serve"]
    environment = os.environ | {"STATE_DIRECTORY": str(path.parent)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as daemon:
        assert daemon.stderr is not None
        try:
            last_line = ""
            while not (line := daemon.stderr.readline()).startswith("info: ready"):
                if not line:
                    raise BayesmilterError(f"the daemon did not start: {last_line.strip()}")
                last_line = line
            yield daemon.stderr
        finally:
            daemon.terminate()


def _free_port() -> int:
    with socket.create_server((_HOST, 0)) as probe:
        return int(probe.getsockname()[1])
