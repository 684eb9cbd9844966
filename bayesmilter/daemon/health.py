"""What the trainer knows of the daemon's state, for `/health`, `/metrics` and `doctor`.

It is all from what the daemon's own processes have tried, as their user and in their sandbox.
"""

import logging
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec

from bayesmilter import VERSION, control
from bayesmilter.daemon.background_job import BackgroundJob
from bayesmilter.daemon.directory_checks import check_spool, check_temporary_directory
from bayesmilter.daemon.quarantine import FILE_NAME, Quarantine
from bayesmilter.daemon.store_care import StoreCare
from bayesmilter.errors import ConfigError
from bayesmilter.imap.progress import STATES, TableProgress
from bayesmilter.lesson import LABEL_NAMES
from bayesmilter.logs import describe_fault
from bayesmilter.meters import Meters
from bayesmilter.origin import RESULTS_STATUSES
from bayesmilter.servers.aliases import Aliases
from bayesmilter.servers.mailboxes import Mailboxes
from bayesmilter.settings import Settings
from bayesmilter.sources import spool

log = logging.getLogger(__name__)

_STALE_SECONDS = 30
_WORKER_TIMEOUT_SECONDS = 10
_TRAINER_TIMEOUT_SECONDS = 5  # half of Prometheus's default scrape_timeout
_ACCOUNTS_NAMED = 10


class TrainerMetrics(msgspec.Struct):
    example_counts: dict[str, int]  # by label
    account_counts: dict[str, int]  # by state
    store_bytes: int
    is_store_up: bool
    has_data_loss: bool
    loss_count: int
    risk_count: int
    evicted_count: int
    held_vote_count: int


class Status(msgspec.Struct):
    problems: list[str]
    warnings: list[str] = []  # failures that harm neither the mail nor most of the training
    metrics: TrainerMetrics | None = None  # None if the trainer did not answer


def request_status(channel: socket.socket, meters: Meters) -> Status:
    """Ask the trainer, by passing it a socket for the answer over `channel`."""
    now = time.monotonic()
    stalled_seconds = now - (max(meters.column("trainer_heartbeat")) or now)
    status = Status(["the trainer does not respond, so no report is being learned"])
    local_end, remote_end = socket.socketpair()
    with suppress(OSError, msgspec.DecodeError), local_end, local_end.makefile("rb") as answer:
        with remote_end:
            socket.send_fds(channel, [b"?"], [remote_end.fileno()])
        local_end.settimeout(max(_TRAINER_TIMEOUT_SECONDS - stalled_seconds, 0.5))
        status = msgspec.json.decode(answer.read(), type=Status)
    if status.metrics and stalled_seconds > _TRAINER_TIMEOUT_SECONDS:
        status.problems.append(f"the trainer has been stuck for {stalled_seconds:.0f} seconds")
    return status


class Health(NamedTuple):
    settings: Settings
    meters: Meters
    store: StoreCare
    store_job: BackgroundJob
    training_jobs: Sequence[BackgroundJob]  # while one fails, reports are not learned
    history_job: BackgroundJob | None
    imap: Sequence[TableProgress]
    aliases: Aliases
    quarantine: Quarantine

    def serve_status(self, channel: socket.socket) -> None:
        """Answer the monitor's `request_status`."""
        _serve(lambda: socket.socket(fileno=socket.recv_fds(channel, 1, 1)[1][0]), self._get_status)

    def serve_reports(self, listening: socket.socket) -> None:
        """Answer `doctor`."""
        _serve(lambda: listening.accept()[0], self._report)

    def _get_status(self) -> Status:
        outages = [f"IMAP at {table.host}: {table.outage}" for table in self.imap if table.outage]
        states = {state: sum(len(table.having(state)) for table in self.imap) for state in STATES}
        warnings = [f"{states['failing']} IMAP accounts fail"] if states["failing"] else []
        warnings += _run_checks(self._check_history, self._check_skipped_messages)
        head, watch = self.store.head, self.store.watch
        metrics = TrainerMetrics(
            example_counts=dict(zip(LABEL_NAMES, head.messages, strict=True)),
            account_counts=states,
            store_bytes=head.size,
            is_store_up=self.store_job.has_tried.is_set() and not self.store_job.problem,
            has_data_loss=bool(watch.loss),
            loss_count=watch.count,
            risk_count=len(self.store.risks),
            evicted_count=sum(head.dropped),
            held_vote_count=sum(burst.votes for burst in head.bursts),
        )
        return Status(self._find_problems() + outages, warnings, metrics)

    def _find_problems(self) -> list[str]:
        return _run_checks(
            self._check_store,
            self._check_workers,
            partial(check_spool, self.settings),
            partial(check_temporary_directory, self.settings),
        )

    def _check_store(self) -> Iterator[str]:
        if not self.store_job.has_tried.is_set():
            yield "the store has not been tried yet"
        yield str(self.store.watch.loss or "")
        yield from (job.problem for job in (self.store_job, *self.training_jobs))

    def _check_workers(self) -> Iterator[str]:
        if (age := self.meters.get_replica_age()) > _STALE_SECONDS:
            yield f"the local copy is {age:.0f} seconds old"
        rows = zip(*map(self.meters.column, ("heartbeat", "copy_refreshed")), strict=True)
        heartbeat = max((heartbeat for heartbeat, is_worker in rows if is_worker), default=0)
        is_recent = heartbeat and time.monotonic() - heartbeat < _WORKER_TIMEOUT_SECONDS
        if self.settings.listeners and not is_recent:
            yield "no worker is up"

    def _check_history(self) -> Iterator[str]:
        if self.meters.total("history_failing"):
            yield "the history cannot be written; the log says why"
        if self.history_job and self.history_job.problem:
            yield f"the history cannot be trimmed: {self.history_job.problem}"

    def _check_skipped_messages(self) -> Iterator[str]:
        if entries := list(self.quarantine.get_entries().quarantined.values()):
            yield (
                f"quarantined messages: {len(entries)}, most recently {entries[-1].name}; to retry "
                f"them, delete {self.settings.store.state_folder / FILE_NAME} and reload"
            )
        with suppress(OSError):  # `check_spool` reports that
            if paths := spool.list_failed(self.settings.spool_folder):
                yield (
                    f"spool files that were not learned: {len(paths)}, most recently {paths[-1]}; "
                    "delete them, or remove `.failed` from their names to retry"
                )

    def _check_postfix_tables(self) -> Iterator[str]:
        if self.settings.uses_folder_action and (self.settings.proxy or self.settings.milter):
            try:
                Mailboxes(self.settings).try_tables()
            except ConfigError as error:
                yield f"spam is only marked, as Postfix's tables cannot be read: {error}"

    def _report(self) -> dict[str, Any]:
        checks = self._check_history, self._check_skipped_messages, self._check_postfix_tables
        return {
            "version": VERSION,
            "configuration": control.fingerprint(self.settings.text),
            "store": self.store.name,
            "is_starting": not self.store_job.has_tried.is_set(),
            "problems": self._find_problems() + _run_checks(*checks),
            "risks": self.store.risks,
            "imap": list(map(_table_report, self.imap)),
            "unread_aliases": self.aliases.unread,
            "authentication_results": {
                status: int(self.meters.total("authentication_results", status))
                for status in RESULTS_STATUSES
            },
        }


def _run_checks(*checks: Callable[[], Iterable[str]]) -> list[str]:
    """Return the distinct problems that `checks` yield. An exception counts as a problem."""
    problems: list[str] = []
    for check in checks:
        try:
            problems += check()
        except Exception as error:
            problems.append(f"a health check failed with {describe_fault(error)}")
    # A file name can hold surrogates, which are not valid in JSON.
    return [text.encode(errors="replace").decode() for text in dict.fromkeys(problems) if text]


def _serve(accept: Callable[[], socket.socket], build_answer: Callable[[], object]) -> None:
    while True:
        try:
            with accept() as connection:
                control.answer(connection, msgspec.to_builtins(build_answer()))
        except Exception:
            log.exception("a request for the daemon's status failed")
            time.sleep(1)


def _table_report(table: TableProgress) -> dict[str, Any]:
    problems = [f"{user}: {text}" for user, text in list(table.problems.items()) if text]
    if len(problems) > _ACCOUNTS_NAMED:
        problems[_ACCOUNTS_NAMED:] = [f"and {len(problems) - _ACCOUNTS_NAMED} more accounts"]
    return {
        "is_listed": table.listing_problem is not None,
        "working": len(table.having("idle", "polling")),
        "elsewhere": len(table.having("elsewhere")),
        "untried": len(table.having("starting")),
        "problems": [table.listing_problem, *problems] if table.listing_problem else problems,
    }
