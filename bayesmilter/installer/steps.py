"""A list of changes to this host, which can be shown, or carried out wholly or not at all."""

import contextlib
import difflib
import os
import shlex
import shutil
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bayesmilter.errors import BayesmilterError, CannotWriteError, ConfigError, printable
from bayesmilter.files import write_whole
from bayesmilter.installer.rollback import FileBackup, set_owner_and_mode
from bayesmilter.servers import programs
from bayesmilter.servers.postfix import Postfix
from bayesmilter.settings import StoreSettings
from bayesmilter.store.redis_persistence import LocalRedis, set_append_only

Words = tuple[str | Path, ...]

_REQUEUE_PASSES = 5  # a pass misses a message that Postfix is moving just then
_TERMINATION_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)  # SIGHUP: SSH disconnected
_ENVELOPE_BYTES = 2048  # a queue file names its filter near the start


class Write(NamedTuple):
    path: Path
    text: str | None  # None removes the file
    mode: int = 0o644  # for a new file; one that is there keeps its mode and owner
    group: str = ""

    def describe(self, in_full: bool) -> Iterator[str]:
        old = text_of(self.path)
        if self.text is None:
            yield f"remove {self.path}"
        elif not self.mode & stat.S_IROTH or (old is None and not in_full):  # a secret is not shown
            yield f"write  {self.path}"
        else:
            yield f"{'write ' if old is None else 'change'} {self.path}"
            old = old or ""
            lines = difflib.unified_diff(old.splitlines(), self.text.splitlines(), n=1, lineterm="")
            yield from (f"    {line}" for line in list(lines)[2:] if not line.startswith("@@"))

    def carry_out(self) -> None:
        try:
            if self.text is None:
                self.path.unlink(missing_ok=True)
                return
            old = self.path.stat() if self.path.exists() else None
            self.path.parent.mkdir(0o700 if self.mode == 0o600 else 0o755, True, exist_ok=True)
            content = self.text.encode(errors="surrogateescape")
            write_whole(self.path, content, old.st_mode & 0o777 if old else self.mode)
            if old:
                set_owner_and_mode(self.path, old)
            elif self.group:
                shutil.chown(self.path, group=self.group)
        except OSError as error:
            raise CannotWriteError(
                f"cannot write {self.path}: {error.strerror}; run this as root"
            ) from None
        except LookupError:
            raise ConfigError(f"the group {self.group} of {self.path} does not exist") from None


class Run(NamedTuple):
    """If this step or a later one fails, two more things are run, around putting the files back."""

    words: Words
    before_going_back: Sequence[Words] = ()
    after_going_back: Sequence[Words] = ()

    def describe(self, in_full: bool) -> Iterator[str]:
        yield f"run    {shlex.join(map(str, self.words))}"

    def carry_out(self) -> None:
        programs.run(str(self.words[0]), *self.words[1:])


class Requeue(NamedTuple):
    """Mail that was queued for the proxy names a transport that is gone, and would bounce."""

    postfix: Postfix

    def describe(self, in_full: bool) -> Iterator[str]:
        yield "run    postsuper -r, for the mail that waits for the proxy"

    def carry_out(self) -> None:
        for _ in range(_REQUEUE_PASSES):
            if queue_ids := "\n".join(self._waiting()):
                programs.run("postsuper", "-c", self.postfix.folder, "-r", "-", stdin=queue_ids)
            time.sleep(0.2)

    def _waiting(self) -> Iterator[str]:
        for queue in ("deferred", "incoming", "active"):
            for folder, _, names in os.walk(Path(self.postfix.get("queue_directory"), queue)):
                for name in names:
                    with contextlib.suppress(OSError), open(Path(folder, name), "rb") as file:
                        if b"bayesmilter:[" in file.read(_ENVELOPE_BYTES):
                            yield name


class EnableAppendOnly(NamedTuple):
    """Without the append-only file, a Redis that is killed loses reports that we acknowledged."""

    store: StoreSettings
    redis: LocalRedis

    def describe(self, in_full: bool) -> Iterator[str]:
        yield f"set    appendonly yes, in {self.redis.name} and in {self.redis.config_file}"

    def carry_out(self) -> None:
        """A refusal, as by an ACL, is reported and does not roll the installation back."""
        try:
            set_append_only(self.store, True)
        except BayesmilterError as error:
            print(f"Redis is not durable, so `doctor` will fail: {error}", file=sys.stderr)


Step = Write | Run | Requeue | EnableAppendOnly


def run(*words: str | Path) -> Run:
    return Run(words)


def reload(*words: str | Path) -> Run:
    """A command that has a server read its files, whichever way they have changed."""
    return Run(words, after_going_back=[words])


def text_of(path: Path) -> str | None:
    try:
        return path.read_bytes().decode(errors="surrogateescape")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}; run this as root") from None


def needed(steps: Sequence[Step]) -> list[Step]:
    return [
        step for step in steps if not isinstance(step, Write) or step.text != text_of(step.path)
    ]


def show(steps: Sequence[Step], in_full: bool) -> None:
    """`in_full` shows the text of new files too."""
    for step in steps:
        for line in step.describe(in_full):
            print(printable(line.expandtabs(), 2000))


def carry_out(steps: Sequence[Step]) -> None:
    """Run `steps`. After any exception or termination signal, roll back and raise `ConfigError`."""
    rollback_actions: list[Callable[[], None]] = []  # run in reverse order
    recovery_actions: list[Callable[[], None]] = []  # run afterwards, so servers reread their files
    with contextlib.ExitStack() as stack:
        stack.callback(os.umask, os.umask(0o022))  # the servers' users have to read these files
        for number in _TERMINATION_SIGNALS:
            stack.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        try:
            for step in steps:
                if isinstance(step, Write):
                    # A write follows a symbolic link, and a removal does not.
                    path = step.path if step.text is None else step.path.resolve()
                    rollback_actions.append(FileBackup.from_path(path).restore_file)
                elif isinstance(step, Run):
                    rollback_actions += (Run(words).carry_out for words in step.before_going_back)
                    recovery_actions += (Run(words).carry_out for words in step.after_going_back)
                step.carry_out()
        except (Exception, KeyboardInterrupt) as error:
            for number in _TERMINATION_SIGNALS:
                signal.signal(number, signal.SIG_IGN)
            outcome = "every file is as it was"
            for action in (*reversed(rollback_actions), *recovery_actions):
                try:
                    action()
                except Exception as rollback_error:
                    outcome = f"the rollback failed too: {_format_error(rollback_error)}"
            raise ConfigError(f"{_format_error(error)}; {outcome}") from None


def _format_error(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    is_expected = isinstance(error, BayesmilterError | OSError)
    return str(error) if is_expected else f"{type(error).__name__}: {error}"
