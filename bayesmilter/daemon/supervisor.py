"""The main process. It holds the sockets, and starts, replaces and stops the others.

While it runs it touches neither the store nor a message, so nothing that they do can stop it.

A reload starts new workers beside the old, and takes effect only once all of them can judge. If one
cannot, nothing changes. Requests that come in the meantime are served together, by one more reload.
"""

import contextlib
import logging
import os
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from bayesmilter import control
from bayesmilter.config import console_password
from bayesmilter.daemon import systemd
from bayesmilter.daemon.children import Child, Children, Role, Run
from bayesmilter.daemon.console import run_console
from bayesmilter.daemon.monitor import run_monitor
from bayesmilter.daemon.sockets import Sockets
from bayesmilter.daemon.trainer import run_trainer
from bayesmilter.daemon.worker import run_worker
from bayesmilter.errors import BayesmilterError, ConfigError
from bayesmilter.helper import expire_answers, read_file
from bayesmilter.settings import Settings
from bayesmilter.store import open_store
from bayesmilter.store.contract import Store

log = logging.getLogger(__name__)

_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD}
_TICK_SECONDS = 0.25
_RESTART_SECONDS = 0.5  # the least time between two starts of one role, if it keeps dying


@dataclass
class _Generation:
    """The processes that run on one reading of the configuration."""

    settings: Settings
    store: Store
    password: str
    sockets: dict[str, socket.socket]
    workers: list[Child] = field(default_factory=list)
    helpers: dict[str, Child] = field(default_factory=dict)  # by the names of `helper_roles`

    @property
    def worker(self) -> Role:
        own = {name: self.sockets[name] for name in self.settings.listeners}
        return Role(run_worker, self.settings, own)

    @property
    def helper_roles(self) -> dict[str, Role]:
        """The processes of which there is one. They can be killed at any moment."""

        def role(run: Run, *names: str) -> Role:
            return Role(run, self.settings, {n: s for n, s in self.sockets.items() if n in names})

        roles = {"console": role(run_console, "console")} if "console" in self.sockets else {}
        if "metrics" in self.sockets:
            roles["monitor"] = role(run_monitor, "metrics", "status_client")
        return roles | {"trainer": role(run_trainer, "status_server", "report")}

    @property
    def worker_count(self) -> int:
        wanted = self.settings.daemon.workers or len(os.sched_getaffinity(0))
        return wanted if self.settings.listeners else 0


class Supervisor:
    def __init__(self, load: Callable[[], Settings]) -> None:
        self._load = load
        self._sockets = Sockets()
        self._children = Children(self._sockets)
        self._next: _Generation | None = None  # while its workers start
        self._retiring: list[list[Child]] = []  # earlier generations, oldest first
        self._restart_at = 0.0
        self._is_ready = self._wants_reload = False
        self._askers: list[socket.socket] = []  # who wait for the reload in hand

    def run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        try:
            self._current = self._configure(is_first=True)
        except BayesmilterError:
            self._sockets.keep_only([])
            self._sockets.turn_away_waiting()
            self._sockets.close()
            raise
        try:
            tick = min(_TICK_SECONDS, (systemd.watchdog_seconds() or 1) / 4)
            while True:
                self._look_after_children()
                self._advance()
                is_settled = self._is_ready and not self._next
                received = signal.sigtimedwait(_SIGNALS, tick if is_settled else 0.01)
                if received and received.si_signo == signal.SIGHUP:
                    self._wants_reload = True
                elif received and received.si_signo != signal.SIGCHLD:
                    break
        finally:
            self._stop()

    def _configure(self, is_first: bool = False) -> _Generation:
        expire_answers()
        settings = self._load()
        if not settings.needs_daemon:
            raise ConfigError(
                "nothing to serve; add [proxy], [milter], [spamd] or [[imap]] to the configuration"
            )
        store = open_store(settings.store)  # checks the URL, without connecting
        password = read_file(settings.store.password_file) if settings.store.password_file else ""
        try:
            if settings.console:
                console_password(settings.console)
            sockets = self._sockets.open(settings)
        except ConfigError as error:
            if not (is_first and settings.console):
                raise
            # Mail must not wait for the console. If the fault is not the console's, it recurs.
            sockets = self._sockets.open(replace(settings, console=None))
            log.error("the console is not started: %s", error)
        with contextlib.suppress(RuntimeError):  # a user with no home has no state directory
            self._children.quarantine.load_entries(settings.store.state_folder)
        return _Generation(settings, store, password, sockets)

    def _look_after_children(self) -> None:
        current = self._current
        for child, status in self._children.reap():
            if self._next and child in self._next.workers:
                self._next.workers.remove(child)
                self._give_up_reload(status)
            elif child in current.workers or child in current.helpers.values():
                log.error("process %d ended with status %d; replacing it", child.pid, status)
                self._children.meters.add("restarts")
                self._restart_at = max(self._restart_at, child.started_at + _RESTART_SECONDS)
        alive = self._children.alive
        current.workers = [child for child in current.workers if child in alive]
        self._retiring = [
            left for old in self._retiring if (left := [c for c in old if c in alive])
        ]
        if time.monotonic() >= self._restart_at:
            while len(current.workers) < current.worker_count:
                current.workers.append(self._children.start(current.worker))
            for name, role in current.helper_roles.items():
                if current.helpers.get(name) not in alive:
                    current.helpers[name] = self._children.start(role)
        self._children.kill_stuck()
        self._children.quarantine.expire_entries()

    def _advance(self) -> None:
        if self._next and all(map(self._children.is_up, self._next.workers)):
            self._take_over(self._next)
        elif self._is_whole():
            if not self._is_ready:
                self._announce()
            if systemd.watchdog_seconds():
                systemd.notify("WATCHDOG=1")
        # A generation that never comes up must not keep out the settings that would cure it.
        if not self._next and (self._is_ready or self._restart_at):
            self._serve_reload_requests()

    def _is_whole(self) -> bool:
        """The console and the monitor do not count: mail must not depend on them."""
        current = self._current
        trainer = current.helpers.get("trainer")
        return (
            len(current.workers) == current.worker_count
            and trainer in self._children.alive
            and all(self._children.is_up(each) for each in (*current.workers, trainer) if each)
        )

    def _serve_reload_requests(self) -> None:
        if asking := self._sockets.accept_all(self._current.sockets.get("reload")):
            self._askers += asking
            self._wants_reload = True
        if not self._wants_reload:
            return
        if len(self._retiring) > 1:  # so that no run of reloads can pile processes up
            for child in self._retiring[0]:
                child.send(signal.SIGTERM)
            return
        self._wants_reload = False
        systemd.notify("RELOADING=1")
        try:
            new = self._configure()
        except BayesmilterError as error:
            self._refuse_reload(str(error))
            return
        old = self._current
        if (new.settings, new.password) == (old.settings, old.password):
            new.workers, old.workers = old.workers, []
            self._take_over(new)
        else:
            role = new.worker._replace(run=partial(run_worker, needs_counts=bool(old.workers)))
            new.workers = [self._children.start(role) for _ in range(new.worker_count)]
            self._next = new

    def _take_over(self, new: _Generation) -> None:
        old, self._current, self._next = self._current, new, None
        self._retire(old.workers)
        if new.settings.site.authserv_id != old.settings.site.authserv_id:
            self._children.meters.reset("authentication_results")
        for child in old.helpers.values():
            if child in self._children.alive:
                child.kill_as_planned()
        self._sockets.keep_only(new.sockets.values())
        self._is_ready, self._restart_at = False, 0

    def _give_up_reload(self, status: int) -> None:
        assert self._next is not None
        self._retire([child for child in self._next.workers if child in self._children.alive])
        self._next = None
        self._refuse_reload(
            "the new workers could not read the store; check [store], or restart the daemon"
            if status == os.EX_TEMPFAIL
            else f"a new worker ended with status {status}; the log says why"
        )

    def _retire(self, workers: list[Child]) -> None:
        for child in workers:
            child.send(signal.SIGUSR1)
        self._retiring.append(workers)

    def _refuse_reload(self, reason: str) -> None:
        log.error("not reloaded, so the old settings stay: %s", reason)
        self._sockets.keep_only(self._current.sockets.values())
        self._tell_askers(reason)

    def _announce(self) -> None:
        self._is_ready = True
        listeners = self._current.settings.listeners.items()
        places = ", ".join(f"{name} on {each.listen}" for name, each in listeners)
        if (console := self._current.settings.console) and "console" in self._current.sockets:
            places += f"{', ' * bool(places)}console on {console.listen}"
        log.info("ready: %s", places or "learning only")
        self._tell_askers("")

    def _tell_askers(self, error: str) -> None:
        systemd.notify("READY=1")
        while self._askers:
            control.answer(self._askers.pop(), {"error": error})

    def _stop(self) -> None:
        systemd.notify("STOPPING=1")
        self._sockets.keep_only([])
        for child in self._children.alive:
            child.send(signal.SIGTERM)
        kill_at = time.monotonic() + self._current.settings.daemon.stop_seconds + 2
        while self._children.alive:
            signal.sigtimedwait({signal.SIGCHLD}, _TICK_SECONDS)
            self._children.reap()
            for child in self._children.alive if time.monotonic() > kill_at else ():
                child.kill_as_planned()
        self._sockets.close()
        for client in self._askers:
            client.close()
        self._current.store.flush()
