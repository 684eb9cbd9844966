"""The trainer's care of the store: upkeep, the spare copy, and the alarm when lessons are lost."""

import contextlib
import logging
import time
from functools import partial

from bayesmilter.daemon.refit_process import renew_in_a_process
from bayesmilter.errors import StoreLossError
from bayesmilter.model import notices
from bayesmilter.model.head import Head
from bayesmilter.model.losses import LossWatch
from bayesmilter.model.reading import check_not_evicted, read_head
from bayesmilter.model.spare_copy import SpareCopy
from bayesmilter.model.upkeep import Upkeep
from bayesmilter.model.writing import Writer
from bayesmilter.people.facts import DAY
from bayesmilter.people.writing import expire
from bayesmilter.settings import Settings

log = logging.getLogger(__name__)

_RISKS_SECONDS = 60
_LONGEST_WAIT_FOR_QUIET = 10
_REST_AFTER_SAVING = 200  # times as long as that took, as a large site's people change all day


class StoreCare:
    """One thread calls `look` a few times a second. Others may read the public attributes."""

    def __init__(self, writer: Writer, settings: Settings) -> None:
        self._writer = writer
        self._store = writer.store
        self._spare = SpareCopy(self._store, settings.store)
        self.copy, self.people = self._spare.shared_copies(is_guarded=False)
        elsewhere = partial(renew_in_a_process, settings)
        self._upkeep = Upkeep(writer, self.copy, renew_elsewhere=elsewhere)
        self._reported: Head | None = None
        self._kept_at = self._risks_at = self._expired_at = self._save_people_at = float("-inf")
        self.name = self._store.name
        self.watch = LossWatch(self._spare.head())
        self.head = Head()
        self.risks: list[str] = []

    @property
    def may_take_votes(self) -> bool:
        """After a loss, votes are safer in the spool than in a store that may be restored."""
        return self._reported is not None and not self.watch.loss

    def look(self) -> None:
        """Raises `StoreError` if the store cannot be read or kept up."""
        previous = self.head
        self._check(read_head(self._store)[1])
        if self._reported is None or self._reported.epoch != self.head.epoch:
            self._start()
        now = time.monotonic()
        if now > self._risks_at + _RISKS_SECONDS:
            known, self.risks = self.risks, self._store.risks()
            self._risks_at = now
            for risk in set(self.risks).difference(known):
                log.warning("%s", risk)
        # A refit in the middle of a run of lessons would be out of date before it was done.
        is_news = self.head != self.copy.head or self.copy.model is None
        is_overdue = now > self._kept_at + _LONGEST_WAIT_FOR_QUIET
        try:
            check_not_evicted(self._store, self.head)
            if (is_news and previous == self.head) or is_overdue:
                self._keep_up()
                self._kept_at = time.monotonic()
        except StoreLossError as loss:
            self._upkeep.mark_loss(loss.before)
            raise
        if not self.watch.loss:
            self._keep_people()

    def _keep_people(self) -> None:
        self.people.refresh(self.head.epoch)
        now = time.monotonic()
        if now > self._save_people_at:
            self._spare.save_people(self.people)
            self._save_people_at = now + _REST_AFTER_SAVING * (time.monotonic() - now)
        if now > self._expired_at + DAY:
            self.people.reload(self.head.epoch)  # so that no fault in the file can last
            expire(self._store, self.people.items())
            self._expired_at = now

    def _start(self) -> None:
        """On first reaching the store, and whenever its contents have been replaced."""
        self._upkeep.offer_settings()
        _, head = self._writer.head()
        for notice in notices.unapplied_settings(head, self._writer.stated):
            log.warning("%s", notice)
        self._reported = head._replace(bursts=())

    def _check(self, head: Head) -> None:
        self.head, had_loss = head, self.watch.loss
        with contextlib.suppress(StoreLossError):
            self.watch.check(head)
        if loss := self.watch.loss:
            if not had_loss:
                log.error("%s", loss)
            if not head.lessons_before_loss:
                self._upkeep.mark_loss(loss.before)
        elif had_loss:
            log.info("the store is in use again, with %d lessons", head.lessons)

    def _keep_up(self) -> None:
        self._upkeep.run()
        self.copy.refresh()
        self._check(self.copy.head)
        if not self.watch.loss:
            self._spare.save(self.copy)
        for notice in notices.news(self._reported or Head(), self.head):
            log.warning("%s", notice)
        self._reported = self.head
