"""IMAPClient, with LIST and STATUS that take any folder name.

Its own parser fails on legal names such as `a[b`, and turns others, such as `NIL`, into something
else. This is the only file that uses its private parts.
"""

import re
from typing import NamedTuple

from imapclient import IMAPClient, imap_utf7

_LISTED = re.compile(rb'\(([^)]*)\) +(?:"\\?(.)"|NIL) +(?:"((?:[^"\\]|\\.)*)"|(\S+))', re.I)
_ESCAPE = re.compile(rb"\\(.)")


class Listed(NamedTuple):
    name: str
    attributes: list[str]  # in lower case
    delimiter: str


class Client(IMAPClient):  # type: ignore[misc]
    _as_listed: dict[str, bytes]

    def folders(self) -> list[Listed]:
        self._as_listed = {}
        listed = []
        for line in self._command_and_check("list", '""', "*"):
            line, literal = line if isinstance(line, tuple) else (line, None)
            if not (line and (found := _LISTED.match(line))):
                continue
            attributes, delimiter, quoted, atom = found.groups(b"")
            written = literal or atom or _ESCAPE.sub(rb"\1", quoted)
            try:
                name = imap_utf7.decode(written)
            except UnicodeError:
                name = written.decode(errors="replace")
            self._as_listed[name] = written
            listed.append(Listed(name, attributes.decode().lower().split(), delimiter.decode()))
        return listed

    def status(self, folder: str, items: list[str]) -> dict[str, int]:
        name = self._normalise_folder(folder)
        *_, line = self._command_and_check("status", name, f"({' '.join(items)})")
        words = (line or b"").rpartition(b"(")[2].strip(b") ").decode().upper().split()
        return dict(zip(words[::2], map(int, words[1::2]), strict=True))

    def _normalise_folder(self, folder_name: str) -> bytes:
        """As the server wrote it, since decoding and encoding need not give the same bytes."""
        written = self._as_listed.get(folder_name) or imap_utf7.encode(folder_name)
        return b'"%s"' % re.sub(rb'["\\]', rb"\\\g<0>", written)
