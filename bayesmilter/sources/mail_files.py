"""Find the messages in files, folders, Maildirs and standard input."""

import mmap
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from bayesmilter.errors import DataError, NoInputError, printable
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.message.headers import Header
from bayesmilter.sources import file_formats, mbox
from bayesmilter.sources.filing import Filing, classify_mailboxes, classify_takeout_message

NOT_MAIL = "it is not a mail message"

_SPAN_BYTES = 1 << 20
_MAX_SPAN_BYTES = 1 << 30  # a span is held in memory
# What mail programs keep beside the mail, and a Maildir's messages that are marked as deleted.
_BESIDE_THE_MAIL = re.compile(
    r"(dovecot|cyrus|courier)[.-].*|courierimap.*|maildir(size|folder)|subscriptions"
    r"|.*\.(msf|dat|plist|cmeta|toc|ibex\.index.*)|table_of_contents|.*[:;!]2,[A-S]*T[A-Za-z]*"
)
_MDBOX_FILE = re.compile(r"(.*/)?m\.\d+")
_MDBOX = (
    "mdbox mixes all folders and deleted mail in its files; "
    f"use {file_formats.FETCH}, and INBOX likewise"
)
_FILING_BY_LABEL = {HAM: Filing.HAM, SPAM: Filing.SPAM}


class Span(NamedTuple):
    """A file, or whole messages from a large mbox. Small enough to hand to another process."""

    path: str
    size: int
    start: int = 0
    first_number: int = 0  # of its first message, if this is part of an mbox
    content: bytes | None = None  # what came from a pipe
    filed_as: Filing | None = None  # by the name of its mailbox, within the path given


class Message(NamedTuple):
    name: str
    raw: bytes
    problem: str = ""  # why it cannot be used
    filed_as: Filing | None = None

    def taught_as(self, label: int | None) -> Message:
        """Give the message a problem if its filing does not allow training it as `label`."""
        if label is None or self.problem or not self.filed_as:
            return self
        is_allowed = self.filed_as is _FILING_BY_LABEL[label]
        return self if is_allowed else self._replace(problem=self.filed_as.value)


def find(paths: Iterable[str]) -> list[Span]:
    """Raises `NoInputError` for a path that is not there."""
    spans: list[Span] = []
    for path in paths:
        try:
            spans += _spans_at(path)
        except OSError as error:
            raise NoInputError(
                f"cannot read {printable(path)}: {error.strerror}; check the path"
            ) from None
    return spans


def read(span: Span) -> list[Message]:
    try:
        content = _content(span)
        if _MDBOX_FILE.fullmatch(span.path) and content.startswith(b"2 M"):
            raise DataError(_MDBOX)
        raws = file_formats.messages_in(content)
    except OSError as error:
        return [Message(span.path, b"", error.strerror or "unreadable")]
    except DataError as error:
        return [Message(span.path, b"", str(error))]
    is_single = len(raws) == 1 and not span.first_number
    if is_single and not mbox.is_mbox(raws[0]):
        return [_message(span.path, raws[0], span.filed_as)]
    return [
        _message(span.path if is_single else f"{span.path}:{number}", raw, _get_filing(raw, span))
        for number, raw in enumerate(raws, span.first_number or 1)
        if not file_formats.is_deleted(Header(raw))
    ]


def _get_filing(raw: bytes, span: Span) -> Filing | None:
    """A file named Junk outranks the labels that its messages had in Gmail."""
    filing = None if span.filed_as is Filing.SPAM else classify_takeout_message(raw)
    return filing or span.filed_as


def _message(name: str, raw: bytes, filed_as: Filing | None) -> Message:
    if not raw or raw.isspace():
        return Message(name, b"", "it is empty")
    return Message(name, raw, "" if file_formats.is_mail(raw) else NOT_MAIL, filed_as)


def _content(span: Span) -> bytes:
    if span.content is not None:
        return span.content
    if span.size > _MAX_SPAN_BYTES:
        raise DataError(f"it is over {_MAX_SPAN_BYTES >> 20} MB and not a plain mbox; split it")
    descriptor = os.open(span.path, os.O_RDONLY)
    try:
        return os.pread(descriptor, span.size, span.start)
    finally:
        os.close(descriptor)


def _spans_at(path: str) -> Iterable[Span]:
    if path == "-":
        return _piped(path, sys.stdin.buffer.read())
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        return _folder(path, os.scandir(path))
    if stat.S_ISREG(status.st_mode):
        return _file(path, status.st_size)
    with open(path, "rb") as pipe:
        return _piped(path, pipe.read())


def _piped(path: str, content: bytes) -> list[Span]:
    return [
        span._replace(content=content[span.start : span.start + span.size])
        for span in _cut(path, content)
    ]


def _folder(
    path: str, listing: Iterable[os.DirEntry[str]], filed_as: Filing | None = None
) -> Iterator[Span]:
    """Names with a leading dot are left out, so a Maildir does not bring its .Junk along."""
    entries = sorted((e for e in listing if not e.name.startswith(".")), key=lambda e: e.name)
    if os.path.isdir(os.path.join(path, "cur")):
        entries = [entry for entry in entries if entry.name in ("cur", "new")]
    if os.path.basename(path.rstrip("/")) == "dbox-Mails":
        storage = os.path.join(path.rpartition("mailboxes/")[0], "storage", "dovecot.map.index.log")
        if os.path.exists(storage):
            raise NoInputError(f"cannot read {printable(path)}: {_MDBOX}")
    filings = classify_mailboxes(entry.name for entry in entries)
    for entry in entries:
        filing = filings.get(entry.name, filed_as)
        try:
            if entry.is_dir(follow_symlinks=False):
                yield from _folder(entry.path, os.scandir(entry.path), filing)
            elif _BESIDE_THE_MAIL.fullmatch(entry.name):
                continue
            elif stat.S_ISREG((status := entry.stat()).st_mode):
                for span in _file(entry.path, status.st_size):
                    yield span._replace(filed_as=filing) if filing else span
        except OSError:
            yield Span(entry.path, 1)  # reading it will name the problem


def _file(path: str, size: int) -> list[Span]:
    if size <= _SPAN_BYTES:
        return [Span(path, size)]
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return _cut(path, content)


def _cut(path: str, content: bytes | mmap.mmap) -> list[Span]:
    starts = mbox.find_message_starts(content) if mbox.is_mbox(content) else ()
    spans = []
    start, first_number = 0, 1
    for number, end in enumerate(chain(islice(starts, 1, None), [len(content)]), 1):
        if end - start >= _SPAN_BYTES or end == len(content):
            spans.append(Span(path, end - start, start, first_number))
            if isinstance(content, mmap.mmap):  # or the whole file would count as our memory
                page_start = start - start % mmap.PAGESIZE
                content.madvise(mmap.MADV_DONTNEED, page_start, end - page_start)
            start, first_number = end, number + 1
    return spans if first_number > 2 else [Span(path, len(content))]
