"""A scoring process. It serves every listener, from its own copy of the counts.

SIGTERM closes idle connections and finishes the rest. SIGUSR1, after a reload, first lets clients
end their sessions themselves: Postfix skips a milter that hangs up in the middle of one.
"""

import asyncio
import gc
import os
import signal
import socket
import sys
import time
from functools import partial
from typing import Any

import uvloop

from bayesmilter.daemon.background_job import BackgroundJob
from bayesmilter.daemon.parse_guard import GuardedFilter, ParseGuard
from bayesmilter.daemon.sockets import BACKLOG
from bayesmilter.daemon.vote_log import log_votes
from bayesmilter.gateways.admission import Admission
from bayesmilter.gateways.delivery_log import DeliveryLog
from bayesmilter.gateways.dispatcher import Dispatcher
from bayesmilter.gateways.lmtp import LmtpConnection
from bayesmilter.gateways.milter import MilterConnection
from bayesmilter.gateways.proxy import ProxyConnection
from bayesmilter.gateways.services import Services
from bayesmilter.gateways.spamd import SpamdConnection
from bayesmilter.history.recorder import Recorder
from bayesmilter.meters import Meters
from bayesmilter.model.spare_copy import SpareCopy
from bayesmilter.model.writing import Writer
from bayesmilter.people.deliveries import DeliveryBuffer
from bayesmilter.servers.aliases import Aliases
from bayesmilter.settings import Settings
from bayesmilter.site import learner_for
from bayesmilter.store import open_store

_CONNECTIONS: dict[str, Any] = {
    "proxy": ProxyConnection,
    "lmtp": LmtpConnection,
    "milter": MilterConnection,
    "spamd": SpamdConnection,
}
_FIRST_LOAD_SECONDS = 1.5
_RETIREMENT_SECONDS = 300
_BEAT_SECONDS = 0.2
_LAST_WRITE_SECONDS = 1.5


def run_worker(
    settings: Settings,
    sockets: dict[str, socket.socket],
    meters: Meters,
    guard: ParseGuard,
    needs_counts: bool = False,
) -> int:
    """With `needs_counts`, other workers are serving, and this one ends if it would do worse."""
    sys.setswitchinterval(0.001)  # how long a thread can keep a small message waiting
    spare = SpareCopy(open_store(settings.store), settings.store)
    copy, people = spare.shared_copies(is_guarded=True)
    aliases = Aliases(settings)

    def refresh() -> None:
        copy.refresh()
        people.refresh(copy.head.epoch)
        meters.set("copy_refreshed", time.monotonic())

    meters.set("copy_refreshed", time.monotonic())
    refresh_job = BackgroundJob("refresh the local copy", refresh)
    has_tried = refresh_job.has_tried
    aliases.refresh()
    BackgroundJob("read the aliases", aliases.refresh)
    has_tried.wait(_FIRST_LOAD_SECONDS)
    if not people.is_loaded:
        spare.stand_in(copy, people)
    if copy.model is None:  # clients do better to wait for a slow load than to pass unscanned
        has_tried.wait(settings.daemon.stuck_seconds / 2)
    if copy.model is None and needs_counts:
        return os.EX_TEMPFAIL
    writer = Writer(open_store(settings.store), settings.stated)
    delivery_buffer = DeliveryBuffer(open_store(settings.store))

    def write_deliveries() -> None:
        if people.is_loaded and not refresh_job.problem:  # a store that lost data is left alone
            delivery_buffer.write_if_due()

    BackgroundJob("record the senders of delivered mail", write_deliveries)
    filter_ = GuardedFilter(
        guard,
        copy,
        people,
        aliases.directory,
        settings,
        traces=bool(settings.history),
        on_decision=delivery_buffer.add_delivery,
    )
    observer = partial(log_votes, meters)
    learner = learner_for(
        writer, settings, aliases.directory, filter_.words_pass, observer, guard.track_training
    )
    recorder = _start_recorder(settings, aliases, meters) if settings.history else None
    dispatcher = Dispatcher(filter_, settings)
    gc.freeze()
    gc.set_threshold(20_000)  # reading a page makes thousands of objects, and no cycles
    deliveries = DeliveryLog(meters, recorder)
    services = Services(dispatcher, learner, meters, deliveries, settings.junk.header)
    uvloop.run(_serve(settings, services, sockets, guard))
    if recorder:
        last_write = BackgroundJob("write the last of the history", recorder.write)
        last_write.has_tried.wait(_LAST_WRITE_SECONDS)
    return os.EX_OK


def _start_recorder(settings: Settings, aliases: Aliases, meters: Meters) -> Recorder:
    recorder = Recorder(open_store(settings.store).history, settings, aliases.directory)

    def write() -> None:
        try:
            recorder.write()
        except Exception:
            meters.set("history_failing", 1)
            raise
        meters.set("history_failing", 0)

    BackgroundJob("write the history", write)
    return recorder


async def _serve(
    settings: Settings, services: Services, sockets: dict[str, socket.socket], guard: ParseGuard
) -> None:
    loop = asyncio.get_running_loop()
    servers = []
    admissions = []
    for name, listener in settings.listeners.items():
        admissions.append(Admission(name, listener))
        connection = partial(_CONNECTIONS[name], services, listener, admissions[-1])
        servers.append(await loop.create_server(connection, sock=sockets[name], backlog=BACKLOG))

    hurry_at = float("inf")

    def stop(after: float) -> None:
        nonlocal hurry_at
        hurry_at = min(hurry_at, loop.time() + after)
        for server in servers:
            server.close()

    loop.add_signal_handler(signal.SIGTERM, stop, 0)
    loop.add_signal_handler(signal.SIGUSR1, stop, _RETIREMENT_SECONDS)
    while hurry_at == float("inf") or any(each.connections for each in admissions):
        services.meters.set("heartbeat", guard.get_progress_time())
        await asyncio.sleep(_BEAT_SECONDS)
        if loop.time() > hurry_at + settings.daemon.stop_seconds:
            break
        if loop.time() > hurry_at:
            for admission in admissions:
                admission.close_idle()
