"""Learn from one account, a turn at a time, and cope with folders that the server refuses.

Memory is saved only after the store has the lessons, so a failure at any point repeats work, which
is harmless, and loses none.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable

from bayesmilter.imap.memory import AccountMemory
from bayesmilter.imap.session import ImapSession, RefusedError, Status
from bayesmilter.imap.sharing import account_key
from bayesmilter.imap.turn import Turn
from bayesmilter.learner import Learner
from bayesmilter.model.head import Head
from bayesmilter.model.retention import KEPT_SHARE
from bayesmilter.settings import ImapSettings
from bayesmilter.sources.folder_roles import Role
from bayesmilter.store.contract import Store

log = logging.getLogger(__name__)

# A move has two ends, so a refusal first holds up the whole account. The watcher doubles its pause
# each time, which makes these a few seconds and about a minute.
_REFUSALS_OF_A_FOLDER = 4
_REFUSALS_OF_A_MESSAGE = 8
_LEFT_OUT_SECONDS = 600
_MAX_RESCANS = 10


class Account:
    def __init__(
        self,
        settings: ImapSettings,
        user: str,
        store: Store,
        learner: Learner,
        count_accounts: Callable[[], int] = lambda: 1,
    ) -> None:
        self._count_accounts = count_accounts
        self.settings = settings
        self.user = user
        self.turns_in_vain = 0  # in a row, that changed nothing
        self.was_refused = False  # in the last turn
        self._roles: dict[str, Role] = {}
        self._store = store
        self._learner = learner
        self._key = account_key(settings, user).hex().encode()
        self._settled: dict[str, Status] | None = None  # when there was last nothing to do
        self._confirm_at = 0.0
        self._rescan_count = 0  # consecutive
        self._refusals: Counter[str] = Counter()  # in a row, by folder
        self._left_out: dict[str, float] = {}  # until when

    @property
    def junk_folder(self) -> str | None:
        junk = (name for name, role in self._roles.items() if role is Role.JUNK)
        return min(
            junk, key=lambda name: (not name.lower().endswith("junk"), len(name)), default=None
        )

    @property
    def shortcoming(self) -> str:
        if self._left_out:
            return f"cannot read {min(self._left_out)!r}; mend it, or name it in ignore_folders"
        return "" if self.junk_folder else "has no Junk folder; create one, or set junk_folders"

    def work(self, session: ImapSession) -> bool:
        """Returns whether there may be more to do at once."""
        self._roles = session.roles()
        if not self._roles:
            raise RefusedError("INBOX", "permission denied, as no folder is listed")
        now = time.monotonic()
        readable = {n: role for n, role in self._roles.items() if self._left_out.get(n, 0) < now}
        refusals = max((self._refusals[name] for name in readable), default=0)
        session.skips_refused_messages = refusals >= _REFUSALS_OF_A_MESSAGE
        self.turns_in_vain += 1
        self.was_refused = False
        try:
            has_more = self._take_turn(session, readable)
        except RefusedError as refusal:
            self.was_refused = True
            if self._must_wait(refusal):
                raise
            return True
        unread = self._roles.keys() - readable
        self._left_out = {name: self._left_out[name] for name in unread}
        self._refusals = Counter({name: self._refusals[name] for name in unread})
        return has_more

    def _share_of_store(self) -> int:
        """How many lessons of each label the store would keep of this account."""
        room = KEPT_SHARE * Head.decode(self._store.head()).room_for_lessons / 2
        luck = int(self._key[:2], 16) / 256  # rounds a share of 1.2 up for a fifth of the accounts
        return int(room / max(self._count_accounts(), 1) + luck)

    def _must_wait(self, refusal: RefusedError) -> bool:
        name = refusal.folder
        self._refusals[name] += 1
        is_needed = name.upper() == "INBOX" or name == self.junk_folder
        if not is_needed and (refusal.is_lasting or self._refusals[name] >= _REFUSALS_OF_A_FOLDER):
            if name not in self._left_out:
                log.warning("IMAP account %r goes on without a folder: %s", self.user, refusal)
            self._left_out[name] = time.monotonic() + _LEFT_OUT_SECONDS
            return False
        return refusal.is_lasting or self._refusals[name] > 1  # once, it may just have been deleted

    def _take_turn(self, session: ImapSession, readable: dict[str, Role]) -> bool:
        started = time.time()
        statuses = session.statuses(list(readable))
        flags_unchanged = all(status.changes for status in statuses.values())
        if statuses == self._settled and flags_unchanged and time.time() < self._confirm_at:
            return False
        self._settled = None
        note = self._store.note(self._key)
        memory = AccountMemory.decode(note)
        memory.keep_only(self._roles)
        turn = Turn(self.settings, self.user, session, readable, memory, self._learner)
        has_swept = not turn.has_arrivals()
        if has_swept:
            statuses = session.steady_statuses(statuses)
            turn.sweep(statuses, started, self._share_of_store)
        if turn.work_through():
            self.turns_in_vain = 0
        # After a move during the scan, `statuses` lacks its arrival. Discard the scan and repeat.
        may_rescan = has_swept and turn.has_uid_gaps() and self._rescan_count < _MAX_RESCANS
        if may_rescan and session.statuses(list(readable)) != statuses:
            self._rescan_count += 1
            return True
        self._rescan_count = 0
        self._learner.cast(turn.lessons)
        self._learner.people.note_sent(turn.sent)
        new_note = memory.encode()
        is_saved = new_note == note or self._store.put_note(self._key, note, new_note)
        if turn.has_work() or not is_saved or not has_swept:
            return True
        self._settled, self._confirm_at = statuses, turn.next_confirmation()
        return False
