"""`dump`, `restore` and `rebuild`."""

import shutil
import sys
from argparse import Namespace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from bayesmilter.cli.common import open_site, warn
from bayesmilter.doctor.corruption import repair_records
from bayesmilter.errors import DataError, NoInputError
from bayesmilter.files import written_whole
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.model import backup, notices
from bayesmilter.model.head import Head
from bayesmilter.model.losses import serious_loss
from bayesmilter.model.reading import read_head
from bayesmilter.model.recovery import read_valid_head


def dump(arguments: Namespace) -> None:
    path = None if arguments.file == "-" else Path(arguments.file)
    with open_site(arguments) as site:
        known = site.spare.head()
        head, pieces = backup.dump(site.writer, site.copy)
    if not arguments.force:
        if loss := serious_loss(known, head):
            raise DataError(f"not dumped, as {loss}; --force dumps what is left")
        if path and path.is_file() and serious_loss(earlier := backup.head_of(path), head):
            raise DataError(
                f"not dumped, as {path} holds {earlier.lessons} lessons and the store has lost "
                f"some and holds {head.lessons}; restore that file, or add --force to replace it"
            )
    if path:
        with written_whole(path) as file:
            file.writelines(pieces)
    else:
        sys.stdout.buffer.writelines(pieces)
    print(f"dumped {_lessons(head)}", file=sys.stderr)


def restore(arguments: Namespace) -> None:
    with open_site(arguments) as site, _opened(arguments.file) as file:
        head = backup.restore(site.writer, file, arguments.force)
        site.upkeep.offer_settings()
    print(f"restored {_lessons(head)}")


def rebuild(arguments: Namespace) -> None:
    with open_site(arguments) as site:
        saved_head = site.spare.head()
        before = read_valid_head(site.store) or saved_head
        warn(repair_records(site, arguments.accept_loss))
        site.upkeep.rebuild(arguments.accept_loss, saved_head)
        _, head = read_head(site.store)
        print(f"rebuilt the counts from {_lessons(head)}")
        warn(notices.news(before._replace(bursts=()), head) + site.loss(head))


def _opened(name: str) -> IO[bytes]:
    """A dump is read twice, so what comes from a pipe is copied to a temporary file."""
    try:
        source = sys.stdin.buffer if name == "-" else open(name, "rb")  # noqa: SIM115
    except OSError as error:
        raise NoInputError(f"cannot read {name}: {error.strerror}; check the path") from None
    if name != "-" and source.seekable():
        return source
    copy = TemporaryFile()  # noqa: SIM115
    shutil.copyfileobj(source, copy)
    return copy


def _lessons(head: Head) -> str:
    return f"{head.messages[SPAM]} spam and {head.messages[HAM]} ham"
