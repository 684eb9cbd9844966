"""Watch many accounts with a few threads and a bounded number of connections.

Accounts take turns, so one that is huge or broken holds up no other. Between turns, an account
with a connection to spare waits in IDLE on its Junk folder, where a move in or out shows.
"""

import asyncio
import contextlib
import logging
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from imapclient.exceptions import LoginError

from bayesmilter.errors import BayesmilterError, StoreError
from bayesmilter.imap.account import Account
from bayesmilter.imap.idle_places import IdlePlaces, Place
from bayesmilter.imap.progress import TableProgress
from bayesmilter.imap.session import (
    IMAP_ERRORS,
    ImapSession,
    ServerFullError,
    describe_imap_error,
    users_of,
)
from bayesmilter.imap.sharing import BEAT_SECONDS, Sharing, account_key
from bayesmilter.learner import Learner
from bayesmilter.logs import describe_fault
from bayesmilter.settings import ImapSettings, Settings
from bayesmilter.store.contract import Store

log = logging.getLogger(__name__)

_USERS_SECONDS = 300
_LONGEST_IDLE = 25 * 60  # RFC 2177 lets the server hang up after 30 minutes
_LONGEST_PAUSE = 300
_LEAST_PAUSE_AFTER_REFUSAL = 30  # servers lock accounts, and slow down all logins from a host
_LEAST_PAUSE_IN_VAIN = 0.5  # after turns that found nothing, however the server behaves
_LEAST_PROBE_SECONDS = 2


class ImapWatcher:
    def __init__(self, settings: Settings, store: Store, learner: Learner) -> None:
        self.progress = [TableProgress(table.host) for table in settings.imap]
        self._tables = settings.imap
        self._store = store
        self._learner = learner
        self._threads = ThreadPoolExecutor(settings.daemon.imap_threads)
        # Accounts that have failed wait in a line of their own, so they cannot fill every thread.
        self._retries = asyncio.Semaphore(max(settings.daemon.imap_threads // 4, 1))
        self._places = IdlePlaces(settings.daemon.imap_idle_connections)
        self._login_at: dict[str, float] = {}  # by host
        # Polls wait here and not for a thread, so that an account in IDLE gets the next free one.
        self._polls = asyncio.Semaphore(settings.daemon.imap_threads)
        self._sharing = Sharing(store, settings)
        self._listed: list[dict[str, bytes]] = [{} for _ in settings.imap]  # users, with their keys
        self._has_news = asyncio.Event()

    async def run(self) -> None:
        await asyncio.gather(
            self._share(),
            *map(self._list_users, range(len(self._tables))),
            *map(self._probe, self._tables, self.progress, strict=True),
        )

    async def _list_users(self, number: int) -> None:
        table, progress = self._tables[number], self.progress[number]
        while True:
            try:
                users = await asyncio.to_thread(users_of, table)
                problem = "" if users else "no account is named; check users_file or users_command"
                self._listed[number] = {user: account_key(table, user) for user in users}
            except BayesmilterError as error:
                log.error("cannot list the users at %s: %s", table.host, error)
                problem = f"cannot list the users: {error}"
            for user in self._listed[number].keys() - progress.states.keys():
                progress.set(user, "starting")
            progress.listing_problem = problem
            self._has_news.set()
            await asyncio.sleep(
                min(table.poll_seconds, _USERS_SECONDS) if problem else _USERS_SECONDS
            )

    async def _share(self) -> None:
        """Watch the listed accounts, but for those of other daemons."""
        tasks: list[dict[str, asyncio.Task[None]]] = [{} for _ in self._tables]
        of_others: frozenset[bytes] = frozenset()
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), BEAT_SECONDS)
            self._has_news.clear()
            readable = [
                key
                for listed, progress in zip(self._listed, self.progress, strict=True)
                for user, key in listed.items()
                if progress.states[user] != "failing"
            ]
            states = {user: how for each in self.progress for user, how in each.accounts().items()}
            with contextlib.suppress(BayesmilterError):  # the accounts report that themselves
                of_others = await asyncio.to_thread(self._sharing.of_others, readable, states)
            for number, own in enumerate(tasks):
                self._start_and_stop(number, own, of_others)

    def _start_and_stop(
        self, number: int, tasks: dict[str, asyncio.Task[None]], of_others: frozenset[bytes]
    ) -> None:
        table, progress, listed = self._tables[number], self.progress[number], self._listed[number]
        own = {user: None for user, key in listed.items() if key not in of_others}
        for user in tasks.keys() - own.keys():
            tasks.pop(user).cancel()
        for user in progress.states.keys() - own.keys():
            progress.set(user, "elsewhere") if user in listed else progress.remove(user)
        for user in own:
            if user not in tasks:
                account = Account(table, user, self._store, self._learner, self._count_accounts)
                progress.set(user, "starting")
                tasks[user] = asyncio.create_task(self._watch(account, progress))

    def _count_accounts(self) -> int:
        return sum(map(len, self._listed))

    async def _probe(self, table: ImapSettings, progress: TableProgress) -> None:
        """Only a new login shows that a server is full, and accounts in IDLE make none."""
        seconds = min(max(table.poll_seconds, _LEAST_PROBE_SECONDS), _LONGEST_PAUSE)
        while True:
            await asyncio.sleep(seconds)
            users = progress.having("idle")
            is_due = time.monotonic() > self._login_at.get(table.host, 0) + seconds * 0.9
            if not (users and is_due and self._idling_at(table.host) > 1):
                continue
            self._login_at[table.host] = time.monotonic()
            with contextlib.suppress(BayesmilterError, *IMAP_ERRORS):
                try:
                    await asyncio.get_running_loop().run_in_executor(
                        self._threads, _log_in_and_out, table, random.choice(users)
                    )
                except ServerFullError:
                    self._places.give_way(table.host, self._idling_at(table.host))

    def _idling_at(self, host: str) -> int:
        return sum(len(each.having("idle")) for each in self.progress if each.host == host)

    async def _watch(self, account: Account, progress: TableProgress) -> None:
        host, user = account.settings.host, account.user
        failures = 0
        while True:
            try:
                with self._places.take(host) as place:
                    await self._stay_connected(account, place, progress)
                pause = account.settings.poll_seconds * random.uniform(0.9, 1)
            except Exception as error:
                failures = failures + 1 if progress.states[user] == "failing" else 1
                progress.set(user, "failing", _explain(error))
                if isinstance(error, ServerFullError):
                    self._places.give_way(host, self._idling_at(host))
                pause = _pause_after(error, failures)
                log.warning("IMAP account %r: %s; next try in %.0f s", user, _explain(error), pause)
            await asyncio.sleep(pause)

    async def _stay_connected(
        self, account: Account, place: Place | None, progress: TableProgress
    ) -> None:
        """For one poll, or for as long as IDLE works."""
        loop = asyncio.get_running_loop()
        settings, user = account.settings, account.user
        self._login_at[settings.host] = time.monotonic()
        visit = _Visit(account, may_idle=place is not None)
        try:
            while not (place and place.is_recalled):
                async with (
                    self._retries if progress.states[user] == "failing" else nullcontext(),
                    nullcontext() if progress.states[user] == "idle" else self._polls,
                ):
                    has_more = await loop.run_in_executor(self._threads, visit.take_turn)
                if not account.was_refused:
                    state = "polling" if visit.idling_on is None else "idle"
                    progress.set(user, state, account.shortcoming)
                if visit.idling_on is None and not has_more:
                    return
                if account.turns_in_vain > 2:
                    await asyncio.sleep(min(_LEAST_PAUSE_IN_VAIN, settings.poll_seconds))
                if place and visit.idling_on is not None:
                    await _wait(place, visit.idling_on, min(settings.poll_seconds, _LONGEST_IDLE))
            if progress.states[user] == "idle":
                progress.set(user, "polling", account.shortcoming)
        finally:
            visit.close()


class _Visit:
    """An account's connection. It stays open between turns only if it may be used for IDLE."""

    def __init__(self, account: Account, may_idle: bool) -> None:
        self.idling_on: int | None = None
        self._account = account
        self._may_idle = may_idle
        self._session: ImapSession | None = None
        self._was_overtaken = False
        self._is_closed = False

    def take_turn(self) -> bool:
        try:
            return self._take_turn()
        finally:
            if self._is_closed:  # meanwhile, as the account went to another daemon
                self.close()

    def _take_turn(self) -> bool:
        account = self._account
        session = self._session = self._session or ImapSession(account.settings, account.user)
        if self.idling_on is not None:
            self.idling_on = None
            session.stop_idle()
        has_more = account.work(session)
        if self._may_idle and not has_more and account.junk_folder and session.can_idle:
            has_changed = session.has_changed(account.junk_folder)
            # On some servers STATUS and EXAMINE never agree.
            has_more = has_changed and not (self._was_overtaken and account.turns_in_vain)
            self._was_overtaken = has_changed
            self.idling_on = None if has_more else session.start_idle()
            has_more = self.idling_on is None
        if not (self._may_idle and (has_more or self.idling_on is not None)):
            session.log_out()
            self._session = None
        return has_more

    def close(self) -> None:
        self._is_closed = True
        if self._session:
            self._session.close()


def _log_in_and_out(table: ImapSettings, user: str) -> None:
    ImapSession(table, user).log_out()


async def _wait(place: Place, descriptor: int, timeout: float) -> None:
    """Until the server speaks, the time is up, or the place is recalled."""
    loop = asyncio.get_running_loop()
    loop.add_reader(descriptor, place.wake.set)
    timer = loop.call_later(timeout, place.wake.set)
    try:
        await place.wake.wait()
    finally:
        place.wake.clear()
        timer.cancel()
        loop.remove_reader(descriptor)


def _pause_after(error: Exception, failures: int) -> float:
    if isinstance(error, StoreError):
        return 2
    least = _LEAST_PAUSE_AFTER_REFUSAL if isinstance(error, LoginError) else 0.5
    return float(min(least * 2 ** min(failures - 1, 10), _LONGEST_PAUSE))


def _explain(error: Exception) -> str:
    if isinstance(error, LoginError):
        return f"login failed: {describe_imap_error(error)}"
    is_expected = isinstance(error, (BayesmilterError, *IMAP_ERRORS))
    return str(error) if is_expected else describe_fault(error)
