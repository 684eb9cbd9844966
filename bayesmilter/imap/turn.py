"""One bounded piece of work on an account. It changes the account's memory, and gathers votes.

A sweep notes what has arrived in every folder. Those arrivals are then worked through, Junk's
first, over as many turns as it takes.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from bayesmilter.imap import rules
from bayesmilter.imap.keywords import LABEL_BY_KEYWORD, KeywordChanges, get_keyword_label
from bayesmilter.imap.memory import (
    MAX_SIGHTINGS,
    AccountMemory,
    FolderMemory,
    Sighting,
    Twin,
    digest,
    header_key,
)
from bayesmilter.imap.move_evidence import MailboxDelta, has_move_dates, has_move_modseqs
from bayesmilter.imap.rules import Folder
from bayesmilter.imap.session import ImapSession, Status, Summary
from bayesmilter.learner import Learner
from bayesmilter.lesson import HAM, SPAM, Basis, Lesson, Vote
from bayesmilter.message import headers
from bayesmilter.people.sent import Sent
from bayesmilter.settings import ImapSettings
from bayesmilter.sources.folder_roles import Role

log = logging.getLogger(__name__)

_BATCH = 250
_RECENT = 2000  # the newest UIDs of a folder, whose keywords and reading are followed
_DAY = 86400
_MOVE_SECONDS = 120  # that a client may take between making a copy and deleting the original


class _PossibleMove(NamedTuple):
    """An arrival that is a report of `label` if it was moved, and none if it was delivered."""

    lesson: Lesson
    identity: str
    sighting: Sighting
    label: int
    has_evidence: bool  # in the message itself


class Turn:
    def __init__(
        self,
        settings: ImapSettings,
        user: str,
        session: ImapSession,
        roles: dict[str, Role],
        memory: AccountMemory,
        learner: Learner,
    ) -> None:
        self.lessons: list[Lesson] = []
        self.sent: list[tuple[str, Sent]] = []
        self._settings = settings
        self._user = user
        self._session = session
        self._roles = roles
        self._memory = memory
        self._learner = learner
        self._origin = f"IMAP account {user!r}"
        self._confirm_seconds = settings.confirm_days * _DAY
        self._deltas: defaultdict[str, MailboxDelta] = defaultdict(MailboxDelta)
        self._possible_moves: list[_PossibleMove] = []

    def has_uid_gaps(self) -> bool:
        return any(delta.uid_gap_count for delta in self._deltas.values())

    def has_arrivals(self) -> bool:
        return any(folder.memory.arrivals for folder in self._folders())

    def has_work(self) -> bool:
        """An unseen message is looked for at once, so that no later arrival is taken for it."""
        memories = (folder.memory for folder in self._folders())
        unseen = self._memory.unseen_in_junk.now, self._memory.unseen_in_mail.now
        return (
            any(each.arrivals or each.backlog or each.moved or each.sent for each in memories)
            or max(unseen) > 0
        )

    def next_confirmation(self) -> float:
        waiting = (
            at for folder in self._folders() for at in folder.memory.read_since.values() if at
        )
        return min(waiting, default=float("inf")) + self._confirm_seconds

    def sweep(self, statuses: dict[str, Status], asked_at: float, share: Callable[[], int]) -> None:
        """`share` tells how many lessons of each label first contact may offer."""
        memory = self._memory
        is_first_contact = not memory.sweep
        memory.next_sweep()
        for name, status in statuses.items():
            known = memory.folders.get(digest(name))
            if known is None or known.validity != status.validity:
                self._deltas[name] = MailboxDelta(added_count=status.messages)
                known = FolderMemory(*status, is_recount=known is not None)
                if not self._add(Folder(name, self._roles[name], known), is_first_contact):
                    continue
            else:
                previous = Status(known.validity, known.next_uid, known.changes, known.messages)
                self._deltas[name] = MailboxDelta.from_statuses(previous, status)
                if not self._revisit(Folder(name, self._roles[name], known), status):
                    continue
            if name in self._session.sent_folders and self._roles[name] is Role.MAIL:
                self._follow_sent(Folder(name, Role.MAIL, known))
            known.arrived_after, known.looked_at = known.looked_at, asked_at
        if is_first_contact:
            self._limit_backlog(min(self._settings.first_contact_limit, share()))

    def _add(self, folder: Folder, is_first_contact: bool) -> bool:
        known = folder.memory
        if folder.role is not Role.TRASH:
            if not self._open(folder):
                return False
            known.keywords = self._keywords(known.next_uid)
            wanted = ["SEEN"] if is_first_contact and folder.role is Role.MAIL else []
            found = self._session.search(1, known.next_uid, *wanted, most=MAX_SIGHTINGS)
            if is_first_contact:
                known.backlog, known.confirm_from = found, known.next_uid
            else:
                known.arrivals = found
        self._memory.folders[digest(folder.name)] = known
        return True

    def _limit_backlog(self, limit: int) -> None:
        """Of the read mail in all folders, keep the newest."""
        dated = []
        for folder in self._folders():
            known = folder.memory
            if folder.role is Role.MAIL and known.backlog:
                uids, known.backlog = known.backlog[-limit:] if limit else [], []
                if self._open(folder):
                    dated += [(date, uid, known) for uid, date in self._session.dates(uids).items()]
        dated.sort(key=lambda each: each[:2])
        for _, uid, known in dated[max(len(dated) - limit, 0) :]:
            known.backlog.append(uid)
        self._memory.spam_allowance = limit

    def _revisit(self, folder: Folder, status: Status) -> bool:
        known = folder.memory
        new = status.next_uid - known.next_uid
        has_changed = new or not 0 < status.changes == known.changes or self._read_long_ago(known)
        if has_changed and folder.role is not Role.TRASH:
            if not self._open(folder):
                return False
            # Each batch stores the rest of the queue, so its length has to be bounded.
            uids = self._session.search(known.next_uid, status.next_uid, most=MAX_SIGHTINGS)
            known.arrivals = uids
            if len(uids) < MAX_SIGHTINGS:
                self._count_unseen(folder, new - len(uids))
            self._follow_keywords(folder, status.next_uid)
            self._follow_twins(known)
            if self._confirm_seconds:
                self._follow_reading(known, status.next_uid)
        _, known.next_uid, known.changes, known.messages = status
        known.is_recount = False
        return True

    def _follow_sent(self, folder: Folder) -> None:
        known = folder.memory
        most = MAX_SIGHTINGS if known.sent_below else self._settings.first_contact_limit
        if known.sent_below < known.next_uid and self._open(folder):
            if most:
                known.sent += self._session.search(known.sent_below or 1, known.next_uid, most=most)
            known.sent_below = known.next_uid

    def _count_unseen(self, folder: Folder, count: int) -> None:
        self._deltas[folder.name].uid_gap_count += count
        if folder.role is Role.JUNK:
            self._memory.unseen_in_junk.now += count
        elif folder.role is Role.MAIL:
            self._memory.unseen_in_mail.now += count

    def _keywords(self, end: int) -> dict[str, list[int]]:
        first = max(end - _RECENT, 1)
        return {word: self._session.having_keyword(first, end, word) for word in LABEL_BY_KEYWORD}

    def _follow_keywords(self, folder: Folder, end: int) -> None:
        memory, in_junk = self._memory, folder.role is Role.JUNK
        previous, folder.memory.keywords = folder.memory.keywords, self._keywords(end)
        changes = KeywordChanges(previous, folder.memory.keywords, folder.memory.arrivals)
        if not changes.label_by_uid:
            return
        junk_marks = {sighting.mark for sighting in memory.sightings.values()}
        uids = sorted(changes.label_by_uid)
        for start in range(0, len(uids), _BATCH):
            reported, sightings = {}, {}
            for uid, summary in self._session.summaries(uids[start : start + _BATCH]).items():
                sightings[uid] = rules.sighting(summary.header, in_junk, memory.sweep)
                was_junk = sightings[uid].mark in junk_marks
                if changes.is_user_report(uid, summary, in_junk=in_junk, was_junk=was_junk):
                    reported[uid] = summary
            for uid, identity, lesson in self._read(folder, reported):
                self._vote(lesson, changes.label_by_uid[uid], Basis.STATED, "keyword")
                if identity not in memory.sightings:
                    memory.sight(identity, sightings[uid])

    def _follow_twins(self, known: FolderMemory) -> None:
        """A twin's time is counted up to our last look, so a slow poll does not use it up."""
        known.twins = {
            uid: each for uid, each in known.twins.items() if each.until > known.looked_at
        }
        if uids := list(map(int, known.twins)):
            for uid in set(uids).difference(self._session.search(min(uids), max(uids) + 1)):
                twin = known.twins.pop(str(uid))
                is_soon = time.time() < twin.until + self._settings.poll_seconds
                if is_soon and (other := self._memory.folders.get(twin.folder)):
                    other.moved.append(twin.uid)

    def _follow_reading(self, known: FolderMemory, end: int) -> None:
        read = map(str, self._session.search(max(known.confirm_from, end - _RECENT), end, "SEEN"))
        known.read_since = {uid: known.read_since.get(uid, time.time()) for uid in read}
        for uid in self._read_long_ago(known):
            known.read_since[uid] = 0
            known.backlog.append(int(uid))

    def _read_long_ago(self, known: FolderMemory) -> list[str]:
        latest = time.time() - self._confirm_seconds
        return [uid for uid, since in known.read_since.items() if 0 < since <= latest]

    def work_through(self) -> int:
        """Returns how many messages it took.

        Junk's backlog goes first of all, since a rescue is known only by having been there.
        """
        budget = _BATCH
        for is_junk, kind, handle in (
            (True, "backlog", self._backlog),
            (True, "arrivals", self._arrivals),
            (False, "arrivals", self._arrivals),
            (True, "moved", self._moved),
            (False, "moved", self._moved),
            (False, "sent", self._sent),
            (False, "backlog", self._backlog),
        ):
            for folder in self._folders():
                queue: list[int] = getattr(folder.memory, kind)
                if not (queue and budget) or (folder.role is Role.JUNK) != is_junk:
                    continue
                uids = queue[-budget:]
                del queue[-budget:]
                budget -= len(uids)
                if folder.role is not Role.TRASH and self._open(folder):
                    handle(folder, uids[::-1])
        self._report_possible_moves()
        return _BATCH - budget

    def _arrivals(self, folder: Folder, uids: Sequence[int]) -> None:
        memory = self._memory
        summaries = self._session.summaries(uids)
        seen = {uid: rules.sighting(each.header, False, 0) for uid, each in summaries.items()}
        delivered = [
            uid
            for uid in seen
            if not rules.lay_elsewhere(memory, folder, summaries[uid], seen[uid])
        ]
        wanted = summaries
        if folder.role is Role.MAIL:
            # Ordinary new mail is told by its header, and its body is never fetched.
            in_junk = {each.subject for each in memory.sightings.values() if each.in_junk}
            wanted = {
                uid: each
                for uid, each in summaries.items()
                if headers.is_marked_spam(each.header)
                or get_keyword_label(each) == SPAM
                or seen[uid].subject in in_junk
            }
        self._count_unseen(folder, len(uids) - len(summaries))
        labels = {}
        possible_move_uids = set()
        for uid, identity, lesson in self._read(folder, wanted):
            summary = summaries[uid]
            was_in_junk = rules.find_sighting(memory, identity, seen[uid]) is not None
            labels[uid] = rules.on_arrival(memory, folder, summary, identity)
            how = (Basis.BULK, "trap") if folder.role is Role.TRAP else (Basis.STATED, "move")
            self._vote(lesson, labels[uid], *how)
            label = rules.get_possible_move_label(folder, summary)
            if labels[uid] is None and not was_in_junk and label is not None:
                has_evidence = uid not in delivered or has_move_dates(summary, label)
                move = _PossibleMove(lesson, identity, seen[uid], label, has_evidence)
                self._possible_moves.append(move)
                possible_move_uids.add(uid)
        delta = self._deltas[folder.name]
        delta.possible_move_count += len(possible_move_uids)
        delta.known_move_count += sum(
            uid not in delivered or labels.get(uid) is not None
            for uid in summaries.keys() - possible_move_uids
        )
        for uid in delivered:
            if labels.get(uid) is None:
                self._note_delivery(folder, uid, summaries[uid], seen[uid].mark)

    def _report_possible_moves(self) -> None:
        """Report each possible move that has evidence, and a UID gap in its source mailbox."""
        memory = self._memory
        is_proven = not self.has_arrivals() and has_move_modseqs(self._deltas.values())
        for move in self._possible_moves:
            uid_gaps = memory.unseen_in_mail if move.label == SPAM else memory.unseen_in_junk
            if (move.has_evidence or is_proven) and uid_gaps.claim():
                self._vote(move.lesson, move.label, Basis.STATED, "move")
                if move.label == HAM:
                    memory.sight(move.identity, move.sighting)

    def _note_delivery(self, folder: Folder, uid: int, summary: Summary, mark: str) -> None:
        memory = self._memory
        if summary.is_read:  # a Sieve rule can do that too, so it confirms nothing
            folder.memory.read_since[str(uid)] = 0
        here = Twin(digest(folder.name), uid, time.time() + _MOVE_SECONDS)
        if folder.role is Role.JUNK:
            memory.filed[mark] = here
        elif (in_junk := memory.filed.get(mark)) and in_junk.folder in memory.folders:
            is_marked = headers.is_marked_spam(summary.header)
            first, second = (in_junk, here) if is_marked else (here, in_junk)
            memory.folders[first.folder].twins[str(first.uid)] = second
        else:
            memory.deliveries[mark] = int(time.time())

    def _moved(self, folder: Folder, uids: Sequence[int]) -> None:
        in_junk = folder.role is Role.JUNK
        summaries = self._session.summaries(uids)
        for uid, identity, lesson in self._read(folder, summaries):
            seen = rules.sighting(summaries[uid].header, in_junk, self._memory.sweep)
            self._memory.sight(identity, seen)
            self._vote(lesson, SPAM if in_junk else HAM, Basis.STATED, "move")

    def _sent(self, _: Folder, uids: Sequence[int]) -> None:
        for summary in self._session.summaries(uids).values():
            try:
                if sent := self._learner.read_sent(summary.header, origin=self._origin):
                    self.sent.append((self._user, sent))
            except Exception:
                log.exception("skipped a sent message of %r that cannot be read", self._user)

    def _backlog(self, folder: Folder, uids: Sequence[int]) -> None:
        """A body is fetched only to be learned. To know a later rescue, the header is enough."""
        memory = self._memory
        summaries = self._session.summaries(uids)
        labels = {uid: rules.label_as_it_lies(folder, each) for uid, each in summaries.items()}
        for uid, each in summaries.items() if folder.role is Role.JUNK else ():
            is_first_contact = uid < folder.memory.confirm_from
            if is_first_contact and labels[uid] is not None:
                labels[uid] = labels[uid] if memory.spam_allowance > 0 else None
                memory.spam_allowance -= 1
            if is_first_contact and labels[uid] is None:
                memory.sight(header_key(each.header), rules.sighting(each.header, True, sweep=0))
        wanted = {uid: each for uid, each in summaries.items() if labels[uid] is not None}
        for uid, identity, lesson in self._read(folder, wanted):
            if folder.role is Role.JUNK and identity not in memory.sightings:
                memory.sight(identity, rules.sighting(summaries[uid].header, in_junk=True, sweep=0))
            self._vote(lesson, labels[uid], Basis.INFERRED, "in place")

    def _read(
        self, folder: Folder, summaries: dict[int, Summary]
    ) -> Iterator[tuple[int, str, Lesson]]:
        """Yield the UID, the key and the training example of each message that can be learned."""
        missing_count = len(summaries)
        for uid, raw in self._session.messages({uid: each.size for uid, each in summaries.items()}):
            missing_count -= 1
            if rules.is_exchange_placeholder(raw):
                continue
            try:
                lesson = self._learner.read(raw, origin=self._origin)
            except Exception:
                log.exception("skipped a message of %r that cannot be read", self._user)
            else:
                yield uid, self._memory.key_of(lesson), lesson
        self._count_unseen(folder, missing_count)

    def _vote(self, lesson: Lesson, label: int | None, basis: Basis, source: str) -> None:
        if label is not None:
            vote = Vote.now(self._user, label, basis, source)
            self.lessons.append(replace(lesson, votes=(vote,)))

    def _open(self, folder: Folder) -> bool:
        """False if it has been numbered afresh, which the next sweep will see."""
        return self._session.open(folder.name) == folder.memory.validity

    def _folders(self) -> Iterator[Folder]:
        for name, role in self._roles.items():
            if known := self._memory.folders.get(digest(name)):
                yield Folder(name, role, known)
