"""Run examples through the real filter and learner, on a temporary store."""

import random
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

from bayesmilter.delivery import Delivery, Trace
from bayesmilter.evaluation.corpus import Example
from bayesmilter.filter import Filter
from bayesmilter.learner import Learner
from bayesmilter.lesson import HAM, SPAM, Basis, Lesson, Vote, unwrapped
from bayesmilter.message.enclosed import may_enclose
from bayesmilter.model.local_copy import LocalCopy
from bayesmilter.model.upkeep import Upkeep
from bayesmilter.model.writing import Writer, batches
from bayesmilter.people.deliveries import DeliveryBuffer
from bayesmilter.people.directory import Directory
from bayesmilter.people.local_copy import PeopleCopy
from bayesmilter.people.writing import PeopleWriter
from bayesmilter.settings import Settings
from bayesmilter.store.sqlite_database import TEMPORARY
from bayesmilter.store.sqlite_store import SqliteStore

# The simulated user of the mailbox regime: how much mail they open, by (label, where it lies).
READ_SHARE = {(HAM, HAM): 0.9, (SPAM, HAM): 0.2, (SPAM, SPAM): 0.1, (HAM, SPAM): 0.1}
_WARM_UP = 1000
CONFIRMED_AFTER = 200  # messages, standing in for days


class Result(NamedTuple):
    name: str
    label: int
    score: float
    verdict: str


class Scratch:
    """A filter and learner with nothing learned, and no tie to the configured store."""

    def __init__(self, settings: Settings, learns_what_it_judges: bool = False) -> None:
        self._settings = settings
        self._judged: tuple[Example, Trace] | None = None
        store = SqliteStore(TEMPORARY, timeout=0)
        writer = Writer(store, settings.stated)
        self.copy = LocalCopy(store)
        self.people, directory = PeopleCopy(store), Directory()
        self.simulated_time = time.time()
        self.delivery_buffer = DeliveryBuffer(store, lambda: self.simulated_time)
        self.filter = Filter(
            self.copy,
            self.people,
            lambda: directory,
            settings,
            learns_what_it_judges,
            on_decision=self.delivery_buffer.add_delivery,
        )
        self.learner = Learner(
            writer, PeopleWriter(store, settings, lambda: directory, self.filter.words_pass)
        )
        self.upkeep = Upkeep(writer, self.copy, is_shared=False)
        self.copy.refresh()

    def close(self) -> None:
        """Close the temporary store, which deletes it."""
        self.copy.store.close()

    def judge(self, example: Example) -> Result:
        raw = example.read()
        decision = self.filter.judge(Delivery(unwrapped(raw, self._settings)))
        trace = decision.trace
        is_plain = trace and trace.tokens and not may_enclose(raw)
        self._judged = (example, trace) if trace and is_plain else None
        return Result(example.name, example.label, decision.shared.score, decision.shared.kind)

    def teach(
        self, examples: Sequence[Example], basis: Basis = Basis.BULK, person: str = ""
    ) -> None:
        for batch in batches(examples):
            self.learner.cast(
                [
                    self._lesson(each, Vote.now(person, each.label, basis, "replay"))
                    for each in batch
                ]
            )
            if len(batch) < len(examples):
                self.upkeep.enforce_cap()
        self.upkeep.run()
        self.copy.refresh()

    def _lesson(self, example: Example, vote: Vote) -> Lesson:
        """A message that has just been judged need not be read again."""
        if self._judged and self._judged[0] is example:
            trace = self._judged[1]
            return Lesson(trace.identity, trace.tokens, (vote,), source=trace.source)
        raws = [example.read()]
        return Lesson.of_all(raws, vote, settings=self._settings, with_former_identity=False)[0]


def training_size(examples: Sequence[Example], regime: str) -> int:
    """How many examples are learned without being judged."""
    return len(examples) * 2 // 3 if regime == "batch" else 0


def warm_up_size(examples: Sequence[Example], regime: str) -> int:
    """How many are judged but not counted, by default."""
    return 0 if regime == "batch" else min(_WARM_UP, len(examples) // 4)


def replay(
    examples: Sequence[Example], settings: Settings, regime: str, overlook: float = 0
) -> Iterator[Result]:
    with closing(Scratch(settings, learns_what_it_judges=regime == "online")) as scratch:
        if regime in ("corrections", "mailbox"):
            yield from _with_a_user(scratch, examples, overlook, confirms=regime == "mailbox")
            return
        learned_first = training_size(examples, regime)
        scratch.teach(examples[:learned_first])
        for example in examples[learned_first:]:
            yield scratch.judge(example)
            if regime == "online":
                scratch.teach([example])


def _with_a_user(
    scratch: Scratch, examples: Sequence[Example], overlook: float, confirms: bool
) -> Iterator[Result]:
    """The warm-up is taught in full, as corrections alone would never start the filter."""
    taught_in_full = warm_up_size(examples, "corrections")
    chance = random.Random(0)
    read_and_left: deque[tuple[int, Example]] = deque()
    for number, example in enumerate(examples):
        result = scratch.judge(example)
        yield result
        notices, reads = chance.random() >= overlook, chance.random()
        folder = SPAM if result.verdict == "spam" else HAM
        if number < taught_in_full or (folder != example.label and notices):
            scratch.teach([example])
        elif confirms and reads < READ_SHARE[example.label, folder]:
            read_and_left.append((number + CONFIRMED_AFTER, example._replace(label=folder)))
        while read_and_left and read_and_left[0][0] <= number:
            scratch.teach([read_and_left.popleft()[1]], Basis.INFERRED)
