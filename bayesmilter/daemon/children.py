"""The supervisor's child processes: forking them, and noticing that they died or hang."""

import logging
import os
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from bayesmilter.daemon.parse_guard import ParseGuard
from bayesmilter.daemon.quarantine import Quarantine
from bayesmilter.daemon.sockets import Sockets
from bayesmilter.meters import ROWS, Meters
from bayesmilter.processes import die_with_parent
from bayesmilter.settings import Settings

log = logging.getLogger(__name__)


# Returns the process's exit status.
Run = Callable[[Settings, dict[str, socket.socket], Meters, ParseGuard], int]


class Role(NamedTuple):
    run: Run
    settings: Settings
    sockets: dict[str, socket.socket]


@dataclass(eq=False)
class Child:
    role: Role
    pid: int
    row: int  # in the meters
    started_at: float
    guard: ParseGuard
    is_kill_planned: bool = False

    def send(self, how: signal.Signals) -> None:
        os.kill(self.pid, how)

    def kill_as_planned(self) -> None:
        """Kill it for a reload or a shutdown, which no message is blamed for."""
        self.is_kill_planned = True
        self.send(signal.SIGKILL)


class Children:
    def __init__(self, sockets: Sockets) -> None:
        self.alive: list[Child] = []
        self.meters = Meters()
        self.quarantine = Quarantine()
        self._sockets = sockets
        self._pid = os.getpid()

    def start(self, role: Role) -> Child:
        row = min(set(range(1, ROWS)) - {child.row for child in self.alive})
        guard = ParseGuard(self.quarantine)
        pid = os.fork()
        if not pid:
            self._become(role, row, guard)
        self.alive.append(Child(role, pid, row, time.monotonic(), guard))
        return self.alive[-1]

    def is_up(self, child: Child) -> bool:
        return self.meters.column("heartbeat")[child.row] > 0

    def reap(self) -> list[tuple[Child, int]]:
        """Those that have ended, each with its exit status."""
        ended = []
        for child in list(self.alive):
            done, status = os.waitpid(child.pid, os.WNOHANG)
            if done:
                self.alive.remove(child)
                for name in ("heartbeat", "trainer_heartbeat", "copy_refreshed", "history_failing"):
                    self.meters.set(name, 0, child.row)
                exit_status = os.waitstatus_to_exitcode(status)
                if exit_status not in (os.EX_OK, -signal.SIGTERM) and not child.is_kill_planned:
                    self._blame_messages(child)
                ended.append((child, exit_status))
        return ended

    def _blame_messages(self, child: Child) -> None:
        if not (calls := child.guard.published_calls.read()):
            return
        self.quarantine.record_death(calls)
        if name := calls[0].suspect_name:
            log.error("quarantined a message that has killed a process twice: %s", name)
        else:
            log.warning(
                "process %d died while parsing; messages to be retried in isolation: %d",
                child.pid,
                sum(len(call.keys) for call in calls),
            )

    def kill_stuck(self) -> None:
        beats = self.meters.column("heartbeat")
        for child in self.alive:
            overdue = time.monotonic() - child.role.settings.daemon.stuck_seconds
            if (beats[child.row] or child.started_at) < overdue:
                log.error("process %d is stuck; killing it", child.pid)
                child.send(signal.SIGKILL)

    def _become(self, role: Role, row: int, guard: ParseGuard) -> NoReturn:
        status = 1
        try:
            die_with_parent(self._pid, by=signal.SIGTERM)
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
            self.meters.row = row
            self._sockets.close(keep=role.sockets.values())
            status = role.run(role.settings, role.sockets, self.meters, guard)
        except BaseException:
            log.exception("a process failed")
        finally:
            os._exit(status)
