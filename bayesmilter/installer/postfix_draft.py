"""Edit a temporary copy of main.cf and master.cf with `postconf`, which keeps their layout."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bayesmilter.errors import ConfigError
from bayesmilter.servers.postfix import Postfix

Files = dict[str, str]  # the text of main.cf and master.cf, by name

_FILE_NAMES = ("main.cf", "master.cf")
_PLACEHOLDER = "bayesmilter-placeholder"


class PostfixDraft(Postfix):
    """Its queries are cached, so they may not show an edit that follows the first query."""

    def apply_edit(self, *postconf_arguments: str) -> None:
        self.postconf(*postconf_arguments)
        self._reset_modification_times()

    def set_list(self, key: str, values: list[str]) -> None:
        """Set main.cf's `name`, or master.cf's `service/type/name`, to the list `values`."""
        service, _, name = key.rpartition("/")
        value = ("," if service else ", ").join(values)
        if not service:
            self.apply_edit("-e", f"{key}={value}")
        elif len(value.split()) <= 1:
            self.apply_edit("-Pe", f"{key}={value}")
        else:  # master.cf allows whitespace within braces, but `postconf -Pe` refuses it
            self.apply_edit("-Pe", f"{key}={_PLACEHOLDER}")
            text = read_files(self)["master.cf"]
            text = text.replace(f"{name}={_PLACEHOLDER}", f"{{ {name} = {value} }}")
            self.write_files({"master.cf": text})

    def remove_setting(self, key: str) -> None:
        self.apply_edit("-PX" if "/" in key else "-X", key)

    def write_files(self, files: Files) -> None:
        for name, text in files.items():
            (self.folder / name).write_bytes(text.encode(errors="surrogateescape"))
        self._reset_modification_times()

    def _reset_modification_times(self) -> None:
        """Postfix's programs sleep until a configuration file is a second old."""
        for name in _FILE_NAMES:
            os.utime(self.folder / name, (0, 0))


@contextlib.contextmanager
def open_draft(files: Files) -> Iterator[PostfixDraft]:
    with tempfile.TemporaryDirectory() as directory:
        draft = PostfixDraft(Path(directory))
        draft.write_files(files)
        yield draft


def read_files(postfix: Postfix) -> Files:
    try:
        return {
            name: (postfix.folder / name).read_bytes().decode(errors="surrogateescape")
            for name in _FILE_NAMES
        }
    except OSError as error:
        raise ConfigError(f"cannot read {error.filename}: {error.strerror}") from None
