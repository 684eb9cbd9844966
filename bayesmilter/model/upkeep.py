"""Keep the stored counts close to the lessons, and the store under its cap.

Any process may do this at any time, and all go by the store's own settings. If two do it at once,
the first to finish wins.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import islice

from bayesmilter.bayes.model import Model
from bayesmilter.lesson import HAM, SPAM, Lesson
from bayesmilter.message.tokens import TOKENS_VERSION
from bayesmilter.model import bursts, retention
from bayesmilter.model.head import FORMAT, Burst, Head, new_stamp
from bayesmilter.model.local_copy import LocalCopy
from bayesmilter.model.reading import (
    JournalGapError,
    Lessons,
    catch_up,
    fit_lessons,
    read_lessons,
)
from bayesmilter.model.records import decode_lesson
from bayesmilter.model.recovery import repair_model
from bayesmilter.model.snapshot import encode_snapshot
from bayesmilter.model.writing import Writer, batches
from bayesmilter.settings import SharedSettings

# A refit costs time in proportion to the store, so it waits for change in the same proportion.
_REFIT_AFTER_SHARE = 0.1
_SNAPSHOT_AFTER_CHANGES = 100  # bounds what a short-lived process has to replay
_FEW_LESSONS = 3
_QUICK_REFIT_LESSONS = 1000  # which take less time than starting a process
_LESSONS_SAMPLED = 1000
_HAM_TRIED = 200
_CONDEMNED_SHARE = 0.02
_BURSTS_NAMED = 20
_ATTEMPTS = 3


class Upkeep:
    def __init__(
        self,
        writer: Writer,
        copy: LocalCopy,
        is_shared: bool = True,
        renew_elsewhere: Callable[[], None] | None = None,
    ) -> None:
        """A store that no other process reads needs no snapshots between refits."""
        self._renew_elsewhere = renew_elsewhere
        self._doubt_again_at = 0.0
        self._is_shared = is_shared
        self._writer = writer
        self._copy = copy
        self._store = copy.store

    def offer_settings(self) -> None:
        """Give the store what it can take of the configuration without losing anything.

        That is a higher cap, or everything if it holds no lesson. Only `rebuild` does the rest.
        """

        def offered(head: Head) -> Head:
            wanted = head.settings._replace(**self._writer.stated)
            if head.lesson_bytes:
                cap = max(wanted.max_megabytes, head.settings.max_megabytes)
                wanted = head.settings._replace(max_megabytes=cap)
            return head.with_settings(wanted)

        self._writer.update_head(offered)

    def run(self) -> None:
        """Do whatever is due. When nothing is, this costs a read or two."""
        for _ in range(_ATTEMPTS):
            _, head = self._writer.head()
            if (
                head.size > head.settings.max_bytes
                or _refit_is_due(head)
                or self._is_in_doubt(head)
            ):
                self._renew(head)
            elif self._is_shared and head.serial - head.snapshot_serial >= _SNAPSHOT_AFTER_CHANGES:
                model = self._copy.refresh()
                if self._copy.fitted_here:
                    self._renew(head)
                else:
                    self._publish(model, self._copy.head, is_refit=False)
            else:
                return

    def renew(self) -> None:
        """Prune if the store is over its cap, and refit."""
        _, head = self._writer.head()
        if head.size > head.settings.max_bytes:
            self._prune(head.settings)
        self._refit()

    def _renew(self, head: Head) -> None:
        if not self._renew_elsewhere or head.lessons <= _QUICK_REFIT_LESSONS:
            self.renew()
            return
        started = time.monotonic()
        self._renew_elsewhere()
        # At a large site someone is always in doubt, and refits would follow without a break.
        self._doubt_again_at = time.monotonic() + (time.monotonic() - started)

    def enforce_cap(self) -> None:
        """For use within a long run of lessons, each of which also waits in the journal."""
        _, head = self._writer.head()
        if head.size > head.settings.max_bytes:
            self.run()

    def refit(self) -> None:
        """Count everything again from the lessons, which are the truth."""
        if not any(self._refit() for _ in range(_ATTEMPTS)):
            raise JournalGapError
        self.run()

    def rebuild(self, accept_loss: bool = False, saved_head: Head | None = None) -> None:
        """Repair the store as `repair_model` does, apply the configured settings, and retrain."""
        repair_model(self._writer, accept_loss, saved_head or Head())
        _, head = self._writer.head()
        settings = head.settings._replace(**self._writer.stated)
        if head.size > settings.max_bytes:
            self._prune(settings)  # first, as a full Redis takes nothing else
        self._writer.update_head(lambda head: head.with_settings(settings))
        self.refit()

    def mark_loss(self, lessons_before: int) -> None:
        """So that every host, and every command, sees it until someone deals with it."""
        self._writer.update_head(
            lambda head: head._replace(
                lessons_before_loss=head.lessons_before_loss or lessons_before
            )
        )

    def _is_in_doubt(self, head: Head) -> bool:
        """Whether the lessons since the last refit may be doing harm that a refit would end."""
        is_resting = time.monotonic() < self._doubt_again_at
        if is_resting or head.serial - head.fitted_serial < _FEW_LESSONS:
            return False
        model = self._copy.refresh()
        if model.is_deferring:
            return True
        if not model.hammy_spam or head.messages[SPAM] - head.fitted_messages[SPAM] < _FEW_LESSONS:
            return False
        # A few spam made of ham's words can condemn ham, until a refit lets the ham answer them.
        model.hammy_spam = 0
        sample = (
            decode_lesson(*each) for each in islice(self._store.scan_lessons(), _LESSONS_SAMPLED)
        )
        ham = [lesson for lesson in sample if lesson.label == HAM][:_HAM_TRIED]
        condemned = sum(model.prior > margin for margin in model.margins(ham))
        return condemned > _CONDEMNED_SHARE * len(ham)

    def _refit(self) -> bool:
        """Returns whether it was published, and not overtaken by another process's."""
        self._writer.update_head(lambda head: head)  # which upgrades a format 1 store
        reviewed, lessons = read_lessons(self._store)
        changed = self._change(lessons, bursts.review(lessons))
        try:
            head = catch_up(self._store, lessons, reviewed) if changed else reviewed
        except JournalGapError:
            return False
        # What others taught in the meantime has not been reviewed, so it is admitted one by one.
        new = (key for key in lessons if lessons[key].serial > reviewed.serial) if changed else ()
        late = [lessons.pop(identity) for identity in list(new) if identity not in changed]
        model = fit_lessons(lessons, head.settings)
        model.screen(late)
        for lesson in late:
            if lesson.label is not None:
                model.admit(lesson)
        head = head._replace(bursts=_bursts_in(lessons), fitted_serial=head.serial - len(late))
        return not head.epoch or self._publish(model, head, is_refit=True)

    def _change(
        self, as_read: Lessons, wanted: Mapping[bytes, Lesson | None], is_pruning: bool = False
    ) -> set[bytes]:
        """A lesson that has had a vote since it was read stays as it is. Returns the others."""

        def edit(stored: Lessons) -> list[bytes]:
            untouched = [key for key, lesson in stored.items() if lesson == as_read[key]]
            for identity in untouched:
                del stored[identity]
                if lesson := wanted[identity]:
                    stored[identity] = lesson
            return untouched

        done = (self._writer.update(batch, edit, is_pruning) for batch in batches(list(wanted)))
        return {identity for batch in done for identity in batch}

    def _publish(self, model: Model, basis: Head, is_refit: bool) -> bool:
        snapshot = encode_snapshot(model, basis.position, compress=True)
        for _ in range(10 * _ATTEMPTS):
            expected, head = self._writer.head()
            if _is_overtaken(basis, head, is_refit):
                break
            # After a refit everyone reloads. Otherwise a copy a little behind can still follow.
            keep_from = (basis.number if is_refit else head.snapshot_number) + 1
            moved = head._replace(
                first_number=keep_from,
                snapshot_number=basis.number,
                snapshot_serial=basis.serial,
                snapshot_bytes=len(snapshot),
            )
            if is_refit:
                moved = moved._replace(
                    generation=new_stamp(),
                    fitted_serial=basis.fitted_serial,
                    fitted_messages=basis.messages,
                    fitted_tokens=TOKENS_VERSION,
                    bursts=basis.bursts,
                )
            obsolete = range(head.first_number, keep_from)
            if self._store.publish(expected, moved.encode(), snapshot, obsolete):
                self._copy.adopt(model, basis._replace(generation=moved.generation))
                return True
        return False

    def _prune(self, settings: SharedSettings) -> None:
        weights = self._copy.refresh().weights
        head, lessons = read_lessons(self._store)
        allowance = (
            retention.KEPT_SHARE * settings.max_bytes * head.lesson_bytes / max(head.size, 1)
        )
        # Reviewed first, or a burst would push out what it is judged against.
        reviewed = bursts.review(lessons)
        identities = list(lessons)
        kept = (reviewed.get(identity) or lessons[identity] for identity in identities)
        doomed = [identities[place] for place in retention.beyond(allowance, kept, weights)]
        self._change(lessons, dict.fromkeys(doomed), is_pruning=True)


def _bursts_in(lessons: Lessons) -> tuple[Burst, ...]:
    times = defaultdict(list)
    for lesson in lessons.values():
        for vote in lesson.votes:
            if vote.is_held and vote.label is not None:
                times[vote.person, vote.label].append(vote.time)
    found = [Burst(*key, len(held), min(held)) for key, held in times.items()]
    return tuple(sorted(found, key=lambda burst: (-burst.votes, burst))[:_BURSTS_NAMED])


def _refit_is_due(head: Head) -> bool:
    if head.format == FORMAT and head.lessons and head.fitted_tokens < TOKENS_VERSION:
        return True
    if head.serial - head.fitted_serial > _REFIT_AFTER_SHARE * sum(head.fitted_messages):
        return True
    classes = zip(head.messages, head.fitted_messages, strict=True)
    return any(abs(now - then) > _REFIT_AFTER_SHARE * then for now, then in classes)


def _is_overtaken(basis: Head, head: Head, is_refit: bool) -> bool:
    """Whether a snapshot made at `basis` is of no use any more."""
    if not head.epoch or head.lineage != basis.lineage or head.first_number > basis.number + 1:
        return True
    if head.settings.recipe != basis.settings.recipe:
        return True
    return not is_refit and head.snapshot_number >= basis.number
