"""Labelled mail to replay, from an index or from spam and ham folders."""

import os
import random
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bayesmilter.errors import DataError, NoInputError, printable
from bayesmilter.lesson import HAM, LABEL_NAMES, SPAM
from bayesmilter.sources import file_formats, mail_files
from bayesmilter.sources.mail_files import Message
from bayesmilter.spill import spilled

_INDEX_LINE = re.compile(r"(spam|ham)\s+(.+)", re.IGNORECASE)


class Example(NamedTuple):
    name: str
    label: int
    raw: bytes | None = None  # None until it is needed, if the name is a whole file's
    kept: Mapping[bytes, bytes] | None = None  # or if it is in here, by its name

    def read(self) -> bytes:
        if self.raw is not None:
            return self.raw
        if self.kept is not None:
            return self.kept[os.fsencode(self.name)]
        try:
            return file_formats.opened(Path(self.name).read_bytes())
        except OSError as error:
            raise NoInputError(
                f"cannot read {printable(self.name)}: {error.strerror}; check the file"
            ) from None


Skip = Callable[[list[Message]], None]  # is told of what is left out


def from_index(index: Path, skip: Skip = lambda _: None) -> list[Example]:
    try:
        lines = index.read_text("utf-8-sig", "surrogateescape").splitlines()
    except OSError as error:
        raise NoInputError(f"cannot read {index}: {error.strerror}; check the path") from None
    examples = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        entry = _INDEX_LINE.fullmatch(line)
        if entry is None:
            raise DataError(f"{index}, line {number}: write `spam PATH` or `ham PATH`, in UTF-8")
        path = index.parent / entry[2]
        if not path.is_file():
            raise NoInputError(
                f"{index}, line {number}: {printable(str(path))} is not a file; correct the path"
            )
        found = mail_files.read(mail_files.Span(str(path), path.stat().st_size))
        if found and not found[0].problem:
            examples.append(Example(str(path), LABEL_NAMES.index(entry[1].lower())))
        else:
            skip(found[:1])
    if not examples:
        raise DataError(f"{index} names no mail; write `spam PATH` or `ham PATH` on each line")
    return examples


def from_folders(spam: Sequence[str], ham: Sequence[str], skip: Skip) -> list[Example]:
    """Shuffled, the same way each time: folders seldom cover the same span of dates."""
    examples, kept = [], spilled()

    def example_of(message: Message, label: int, is_file: bool) -> Example:
        if is_file:
            return Example(message.name, label)
        kept[os.fsencode(message.name)] = message.raw
        return Example(message.name, label, kept=kept)

    for label, paths in ((SPAM, spam), (HAM, ham)):
        for span in mail_files.find(paths):
            found = [message.taught_as(label) for message in mail_files.read(span)]
            skip([message for message in found if message.problem])
            is_file = span.content is None and [each.name for each in found] == [span.path]
            examples += [example_of(each, label, is_file) for each in found if not each.problem]
    random.Random(0).shuffle(examples)
    return examples
