"""Split a message into its tree of MIME parts, in time linear in its length.

fast-mail-parser decodes each header and each body, but is never given a whole message. Its time is
cubic in the encoded words of a line, quadratic in a field's parameters and in a boundary's length,
and an attached message in base64 would hide all of those from a check of the bytes. The tree is the
one that the library builds, as fingerprints depend on it; tests/test_mime_tree.py compares them.
"""

import re
from collections.abc import Callable, Iterator

from fast_mail_parser import HeaderParseError, MimeStructureError, PyLazyMimePart, parse_email_tree

from bayesmilter.message.cpu_limit import check_cpu_time

_MAX_DEPTH = 255
_MAX_PART_COUNT = 10_000
_MAX_SCANNED_BYTES = 64 << 20  # each level of nesting scans its body again
_DECODING_WEIGHT = 8  # decoding a byte costs as much as scanning this many
# The library's estimated time for the headers of one message, beyond a free allowance per byte.
_MAX_HEADER_NANOSECONDS = 30_000_000
_FREE_NANOSECONDS_PER_BYTE = 50
_SECONDS_PER_HEADER_BYTE = 2e-7

# A message's header also ends at a line without a colon. A part's header does not.
_MESSAGE_HEADER = re.compile(rb"(?:(?:[ \t]|From |(?!\r)[^:\n]*+:)[^\n]*+\n?)*+")
_PART_HEADER = re.compile(rb"(?:[^\r\n][^\n]*+\n?)*+")
_LINE_WITHOUT_COLON = re.compile(rb"\n(?=[^ \t\n:][^:\n]*+(?!:))")
_PARAMETER_FIELD = re.compile(rb"\n(?i:content-(?:type|disposition))[^\n]*+(?:\n[ \t][^\n]*+)*+")
_ENCODED_WORDS = re.compile(rb"=\?[^\n]{30,}+")
_BOUNDARY_PARAMETER = re.compile(r";\s*+boundary(\*[^=;]*+|\s*+)=([^;]*+)", re.IGNORECASE)
_ENCODINGS = ("base64", "quoted-printable")


class Part:
    """A node of the tree. The keys of `headers` are in lower case."""

    __slots__ = ("_content", "body", "children", "content_type", "fields", "filename", "headers")

    def __init__(self, parsed_header: PyLazyMimePart) -> None:
        self.content_type: str = parsed_header.content_type
        self.filename: str = parsed_header.filename
        self.fields: dict[str, list[str]] = parsed_header.headers  # by name as written
        self.headers = {name.lower().rstrip(): values for name, values in self.fields.items()}
        self.children: list[Part] = []
        self.body = b""  # of a leaf, still in its transfer encoding
        self._content: bytes | None = None

    @property
    def is_message(self) -> bool:
        return self.content_type == "message/rfc822"

    def get_field(self, name: str) -> str | None:
        """Return the value of the first field called `name`, in any letter case."""
        if name in self.fields and len(self.fields) == len(self.headers):  # one spelling of each
            return self.fields[name][0]
        if (name := name.lower()) in self.headers:
            for written_name, values in self.fields.items():
                if written_name.lower() == name:
                    return values[0]
        return None

    def get_encoding(self) -> str:
        """Return the transfer encoding, or "" if the body needs no decoding."""
        encoding = (self.get_field("Content-Transfer-Encoding") or "").lower()
        return encoding if encoding in _ENCODINGS else ""

    def decode_body(self) -> bytes:
        """Return `body` without its transfer encoding. Raises `DecodeError`."""
        if self._content is None:
            self._content = _decode_transfer_encoding(self.body, self.get_encoding())
        return self._content


class TreeParser:
    """Parses one message. Its limits count for all the parts together."""

    def __init__(self) -> None:
        self._part_count = 0
        self._scanned_bytes = 0
        self._header_nanoseconds = _MAX_HEADER_NANOSECONDS

    def parse_message(self, raw: bytes) -> Part:
        """Raises `ParseError` if `raw` is malformed or exceeds a limit on its structure."""
        return self._parse_part(raw, 0, len(raw), 0, None)

    def parse_header(self, header: bytes) -> Part:
        """Return a part with no body. Lines that would exceed the time limit are truncated."""
        check_cpu_time(len(header) * _SECONDS_PER_HEADER_BYTE)
        if len(header) > 8 * _FREE_NANOSECONDS_PER_BYTE:
            header = _PARAMETER_FIELD.sub(self._limit_parameters, b"\n" + header)[1:]
        header = _ENCODED_WORDS.sub(self._limit_encoded_words, header)
        return Part(parse_email_tree(header, mode="lazy"))

    def _parse_part(self, raw: bytes, start: int, end: int, depth: int, parent: str | None) -> Part:
        """Parse `raw[start:end]`. `parent` is the enclosing multipart type, or None."""
        self._part_count += 1
        if depth > _MAX_DEPTH or self._part_count > _MAX_PART_COUNT:
            raise MimeStructureError(f"part {self._part_count} at depth {depth} exceeds a limit")
        header_match = (_PART_HEADER if parent else _MESSAGE_HEADER).match(raw, start, end)
        assert header_match is not None
        header, start = header_match[0], header_match.end()
        if raw.startswith((b"\n", b"\r\n"), start, end):
            start = raw.index(b"\n", start) + 1
        elif raw.startswith(b"\r", start, end):
            raise HeaderParseError(f"a bare CR follows the header, at offset {start}")
        if parent:  # the library ends a header at a line without a colon, except a "From " line
            header = _LINE_WITHOUT_COLON.sub(b"\nFrom ", b"\n" + header)[1:]
        part = self.parse_header(header)
        if parent == "multipart/digest" and part.get_field("Content-Type") is None:
            part.content_type = "message/rfc822"  # RFC 2046, 5.1.5
        if part.content_type.startswith("multipart/"):
            if (boundary := self._get_boundary(part)) is not None:
                self._charge_scan(end - start)
                for span in _find_parts(raw, start, end, b"--" + boundary.encode()):
                    part.children.append(self._parse_part(raw, *span, depth + 1, part.content_type))
        elif part.is_message:
            if encoding := part.get_encoding():
                self._charge_scan(_DECODING_WEIGHT * (end - start))
                raw = _decode_transfer_encoding(raw[start:end], encoding)
                start, end = 0, len(raw)
            part.children.append(self._parse_part(raw, start, end, depth + 1, None))
        else:
            part.body = raw[start:end]
        return part

    def _get_boundary(self, part: Part) -> str | None:
        parameters = _BOUNDARY_PARAMETER.findall(part.get_field("Content-Type") or "")
        values: list[str] = [value.strip() for suffix, value in parameters if "*" not in suffix]
        if values:
            is_quoted = len(values[-1]) > 1 and values[-1][0] == values[-1][-1] == '"'
            return values[-1][1:-1] if is_quoted else values[-1]
        # The library decodes RFC 2231 for every parameter, but returns only the file name.
        renamed = "".join([f";filename{suffix}={value}" for suffix, value in parameters])
        header = "Content-Disposition: a" + renamed.replace("\n", "").replace("\r", "")
        return self.parse_header(header.encode()).filename or None

    def _charge_scan(self, byte_count: int) -> None:
        check_cpu_time(byte_count / 1e9)
        self._scanned_bytes += byte_count
        if self._scanned_bytes > _MAX_SCANNED_BYTES:
            raise MimeStructureError(f"nested parts exceed {_MAX_SCANNED_BYTES} bytes in total")

    def _limit_parameters(self, field: re.Match[bytes]) -> bytes:
        return self._truncate_to_limit(field[0], lambda text: len(text) ** 2 // 8)

    def _limit_encoded_words(self, words: re.Match[bytes]) -> bytes:
        column = words.start() - words.string.rfind(b"\n", 0, words.start())

        def estimate_nanoseconds(text: bytes) -> int:
            """Each `=?` tries each `?=`, and each attempt walks the line from its start."""
            length = column + len(text)
            return text.count(b"=?") * (text.count(b"?=") * (100 + length // 8) + length)

        return self._truncate_to_limit(words[0], estimate_nanoseconds)

    def _truncate_to_limit(
        self, text: bytes, estimate_nanoseconds: Callable[[bytes], int]
    ) -> bytes:
        """Halve `text` until the library's estimated time for it is within the limit."""
        while True:
            excess = max(0, estimate_nanoseconds(text) - _FREE_NANOSECONDS_PER_BYTE * len(text))
            if excess <= self._header_nanoseconds:
                break
            text = text[: len(text) // 2].rstrip()
        if excess:
            self._header_nanoseconds -= excess
            check_cpu_time((_MAX_HEADER_NANOSECONDS - self._header_nanoseconds) / 1e9)
        return text


def _find_parts(raw: bytes, start: int, end: int, delimiter: bytes) -> Iterator[tuple[int, int]]:
    """Yield the offsets of each part of a multipart body. A delimiter is a prefix of its line."""
    line_start = b"\n" + delimiter

    def find_delimiter(offset: int) -> int | None:
        if raw.startswith(delimiter, offset, end):
            return offset
        return raw.find(line_start, offset, end) + 1 or None

    index = find_delimiter(start)
    while index is not None and (start := raw.find(b"\n", index + len(delimiter), end) + 1):
        if (index := find_delimiter(start)) is None:
            yield start, end
            return
        newline_length = 2 if raw.endswith(b"\r\n", start, index) else 1
        yield start, max(start, index - newline_length)
        delimiter_end = index + len(delimiter)
        if delimiter_end + 2 > end or raw.startswith(b"--", delimiter_end):
            return


def _decode_transfer_encoding(body: bytes, encoding: str) -> bytes:
    if not encoding:
        return body
    header = b"Content-Transfer-Encoding: %s\n\n" % encoding.encode()
    return parse_email_tree(header + body, mode="lazy").content or b""
