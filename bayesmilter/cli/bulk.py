"""Apply a function to many messages, on every core, with a progress bar.

A message that cannot be read, or that makes the function fail, is reported and skipped.
"""

import gc
import os
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import starmap
from typing import Any

from bayesmilter.bayes.model import AT_ONCE
from bayesmilter.errors import NoInputError, printable
from bayesmilter.processes import die_with_parent
from bayesmilter.sources import mail_files
from bayesmilter.sources.mail_files import Message, Span

type Work[K, T] = Callable[[K, list[Message]], list[T]]
type Sift[K] = Callable[[K, Message], Message]
Done = tuple[list[Any], list[Message]]  # results, and the messages that have a problem

_NAMED_WITH_ONE_PROBLEM = 3
_BATCH_BYTES = 2 << 20
_MAX_PENDING_BYTES = 16 << 20
_BATCH_SPANS = 7 * AT_ONCE  # so that the lessons fit in one commit
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # this work makes no cycles, so collecting finds nothing

# Forked processes inherit this, so the model that it refers to is never pickled.
_work: Work[Any, Any]
_sift: Sift[Any]


def process[K, T](
    groups: Mapping[K, Sequence[Span]],
    work: Work[K, T],
    title: str,
    sift: Sift[K] = lambda _, message: message,
) -> Iterator[list[T]]:
    """`work` gets a group's key and some of its messages. Results come in order, in batches.

    `sift` can give a message a problem, or take one away. Raises `NoInputError` at the end if a
    group had no message that could be read.
    """
    global _work, _sift
    _work, _sift = work, sift
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    batches = [(key, batch) for key, spans in groups.items() for batch in _batches(spans)]
    unread = {key for key, _ in batches}
    results = _in_parallel(batches) if len(batches) > 2 else starmap(_run, batches)
    shown = progress(results, len(batches), title)
    skipped = Skipped()
    for (key, _), (values, problems) in zip(batches, shown, strict=True):
        skipped.add(problems)
        if values:
            unread.discard(key)
        yield values
    skipped.sum_up()
    if unread:
        raise NoInputError("no message could be read; check the files and their owner")


class Skipped:
    """Names the first few messages with each problem, and counts the others."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def add(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self._counts[message.problem] += 1
            if self._counts[message.problem] <= _NAMED_WITH_ONE_PROBLEM:
                self._say(printable(message.name), message.problem)

    def sum_up(self) -> None:
        for problem, count in self._counts.items():
            if count > _NAMED_WITH_ONE_PROBLEM:
                self._say(f"{count} in all", problem)

    def _say(self, what: str, problem: str) -> None:
        print(f"bayesmilter: skipped {what}: {problem}", file=sys.stderr)


def progress[T](steps: Iterable[T], total: int, title: str) -> Iterable[T]:
    if total < 2 or not sys.stderr.isatty():
        return steps
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # a thread would make forking unsafe
    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    return tqdm(steps, title, total, leave=False, delay=0.3, bar_format=layout)


def _batches(spans: Sequence[Span]) -> Iterator[list[Span]]:
    batch: list[Span] = []
    size = 0
    for span in spans:
        batch.append(span)
        size += span.size
        if size >= _BATCH_BYTES or len(batch) == _BATCH_SPANS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _run(key: object, batch: list[Span]) -> Done:
    """A small compressed file can hold much mail, so the batch is not read all at once."""
    values: list[Any] = []
    problems: list[Message] = []
    pending: list[Message] = []
    pending_bytes = 0
    for span in batch:
        for message in map(partial(_sift, key), mail_files.read(span)):
            if message.problem:
                problems.append(message._replace(raw=b""))
                continue
            pending.append(message)
            pending_bytes += len(message.raw)
            if len(pending) == AT_ONCE or pending_bytes >= _MAX_PENDING_BYTES:
                values += _attempt(key, pending, problems)
                pending, pending_bytes = [], 0
    if pending:
        values += _attempt(key, pending, problems)
    return values, problems


def _attempt(key: object, messages: list[Message], problems: list[Message]) -> list[Any]:
    """After a fault each is tried alone, so that only the one at fault is skipped."""
    try:
        return _work(key, messages)
    except Exception as error:
        if len(messages) > 1:
            return [value for message in messages for value in _attempt(key, [message], problems)]
        problem = f"reading it failed with {type(error).__name__}"
        problems.append(Message(messages[0].name, b"", problem))
        return []


def _in_parallel(batches: Sequence[tuple[object, list[Span]]]) -> Iterator[Done]:
    from concurrent.futures import Future, ProcessPoolExecutor
    from multiprocessing import get_context

    gc.freeze()  # or each child's collector would touch, and so copy, every page
    cores = min(len(os.sched_getaffinity(0)), len(batches))
    with ProcessPoolExecutor(cores, get_context("fork"), die_with_parent, (os.getpid(),)) as pool:
        waiting: deque[Future[Done]] = deque()
        for batch in batches:
            waiting.append(pool.submit(_run, *batch))
            if len(waiting) > 4 * cores:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
