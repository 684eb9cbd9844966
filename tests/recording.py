"""A site that keeps a history, and deliveries to it without a daemon."""

import itertools
import time

from bayesmilter.delivery import Delivery
from bayesmilter.filter import Filter
from bayesmilter.history import totals
from bayesmilter.history.recorder import Recorder
from bayesmilter.history.search import Query
from tests.kit import Site
from tests.senders import ANNA, VERIFIER

_queue_ids = itertools.count(0xA0000)


class RecordingSite(Site):
    def __init__(self, url, tables="[history]\n", **store):
        super().__init__(url, tables=VERIFIER + tables, **store)
        self.recorder = Recorder(self.store.history, self.settings, self.directory)
        self._tracing = Filter(self.copy, self.people, self.directory, self.settings, traces=True)

    def deliver(self, raw, *recipients, gateway="milter", ago=0, reply=None, write=True, **more):
        self.copy.refresh()
        self.people.refresh(self.copy.head.epoch)
        recipients = [each.encode() for each in recipients or [ANNA]]
        decision = self._tracing.judge(Delivery(raw, recipients=recipients, **more))
        decision = decision._replace(trace=decision.trace._replace(time=time.time() - ago))
        replies = dict.fromkeys(recipients, reply) if reply else {}
        assert self.recorder.note(gateway, b"%X" % next(_queue_ids), decision, replies)
        if write:
            self.recorder.write()
        return decision

    def found(self, **query):
        return [entry for _, entry in self.history.each(Query(**query))]

    def tally(self, person=None):
        first = totals.date.min
        if person:
            return dict(totals.by_person(self.history, first).get(person, {}))
        return dict(totals.together(totals.by_day(self.history, first)))
