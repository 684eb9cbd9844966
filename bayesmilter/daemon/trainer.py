"""The process that does all but score: IMAP, the spool and the store's upkeep.

Everything that it does is safe to interrupt, so it needs no orderly end.
"""

import asyncio
import os
import socket
import threading
from functools import partial

from bayesmilter.daemon.background_job import BackgroundJob
from bayesmilter.daemon.health import Health
from bayesmilter.daemon.parse_guard import ParseGuard
from bayesmilter.daemon.store_care import StoreCare
from bayesmilter.daemon.vote_log import log_votes
from bayesmilter.filter import Filter
from bayesmilter.history.removal import Trimmer
from bayesmilter.history.search import History
from bayesmilter.imap.progress import TableProgress
from bayesmilter.meters import Meters
from bayesmilter.model.writing import Writer
from bayesmilter.servers.aliases import Aliases
from bayesmilter.settings import Settings
from bayesmilter.site import learner_for
from bayesmilter.sources import spool
from bayesmilter.store import open_store

_PROBE_INTERVAL_SECONDS = 3


def run_trainer(
    settings: Settings, sockets: dict[str, socket.socket], meters: Meters, guard: ParseGuard
) -> int:
    os.nice(5)  # mail comes first
    return asyncio.run(_run(settings, sockets, meters, guard))


async def _run(
    settings: Settings, sockets: dict[str, socket.socket], meters: Meters, guard: ParseGuard
) -> int:
    writer = Writer(open_store(settings.store), settings.stated)
    care, aliases = StoreCare(writer, settings), Aliases(settings)
    filter_ = Filter(care.copy, care.people, aliases.directory, settings)
    observer = partial(log_votes, meters)
    learner = learner_for(
        writer, settings, aliases.directory, filter_.words_pass, observer, guard.track_training
    )

    # A message that hangs the process before its first heartbeat would also block every reload.
    has_heartbeat = threading.Event()

    def drain_spool() -> None:
        has_heartbeat.wait()
        aliases.refresh()
        if care.may_take_votes:
            spool.drain(settings.spool_folder, learner)

    store_job = BackgroundJob("look after the store", care.look)
    training_jobs = [BackgroundJob("learn from the spool", drain_spool)]
    if settings.metrics:
        probe_write = open_store(settings.store).probe_write
        training_jobs.append(
            BackgroundJob("write to the store", probe_write, _PROBE_INTERVAL_SECONDS)
        )
    history_job = None
    if settings.history:
        history = History(open_store(settings.store).history, settings.history, aliases.directory)
        history_job = BackgroundJob("trim the history", Trimmer(history).look)
    async with asyncio.TaskGroup() as tasks:
        imap: list[TableProgress] = []
        if settings.imap:
            from bayesmilter.imap.watcher import ImapWatcher

            watcher = ImapWatcher(settings, writer.store, learner)
            imap = watcher.progress
            tasks.create_task(watcher.run())
        health = Health(
            settings,
            meters,
            care,
            store_job,
            training_jobs,
            history_job,
            imap,
            aliases,
            guard.quarantine,
        )
        for name, serve in (
            ("report", health.serve_reports),
            ("status_server", health.serve_status),
        ):
            if name in sockets:
                threading.Thread(target=serve, args=[sockets[name]], daemon=True).start()
        while True:
            for name in ("heartbeat", "trainer_heartbeat"):
                meters.set(name, guard.get_progress_time())
            has_heartbeat.set()
            await asyncio.sleep(0.5)
