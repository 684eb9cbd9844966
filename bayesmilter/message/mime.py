"""Take a message apart into its headers and the parts that a reader is shown.

Any bytes give a result, in time proportional to their length. What lies past a limit is ignored,
and the rest is still returned.
"""

import binascii
import heapq
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from fast_mail_parser import DecodeError, ParseError

from bayesmilter.message import charsets
from bayesmilter.message.cpu_limit import check_cpu_time
from bayesmilter.message.mime_tree import Part, TreeParser

MAX_MESSAGE_BYTES = 4 << 20  # room for text that follows a photo
MAX_TEXT_BYTES = 512 << 10  # of all text parts together, in a message's identity
MAX_DOCUMENTS = 10
MAX_PARTS = 2000
MAX_FIELD_BYTES = 4096  # of one header field, in mail that needs salvaging
MAX_FIELDS = 1000  # of one header, likewise

# A message past these bounds is read as a flat list of parts. Stored fingerprints depend on that.
_MOST_QUESTION_MARKS_TIMES_BYTES = 10**9
_ANY_STRUCTURE_BYTES = 128 << 10
_ATTACHED_MESSAGE = re.compile(rb"822(?<=/[rR][fF][cC]822)")
_MOST_ATTACHED_MESSAGES = 50
_SECONDS_PER_SPLIT_BYTE = 5e-8

_CHARSET = re.compile(r"""charset\s*=\s*["']?([^\s"';]+)""", re.IGNORECASE)
_DELIMITER = re.compile(rb"\n--[^\n]{1,200}\n(?=content-|\r?\n)", re.IGNORECASE)
_FIELD = re.compile(rb"([!-9;-~]{1,200})[ \t]*:[^\n]*+(?:\n[ \t][^\n]*+)*+\n?")
# Relays' fields can be most of a header, and `route.py` reads them, so the parser is spared them.
_BEFORE_HEADER = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:>?From (?!\s*:)[^\n]*\n)?"
    rb"(?:(?:Received|Return-Path|Delivered-To|ARC-[A-Za-z-]++|Authentication-Results"
    rb"|DKIM-Signature|X-Original-To):[^\n]*+(?:\n[ \t][^\n]*+)*+\n){0,%d}+" % MAX_FIELDS
)
_BASE64_END = re.compile(rb"=\r?\n|\n--")
_NOT_BASE64 = bytes(c for c in range(256) if not (bytes([c]).isalnum() or c in b"+/"))
_DOCUMENT_TYPES = {
    "application/pdf": "pdf",
    "application/x-pdf": "pdf",
    "application/xhtml+xml": "html",
    "image/svg+xml": "html",
    "application/ics": "calendar",
    "text/calendar": "calendar",
}
_DOCUMENT_ENDINGS = {
    **dict.fromkeys(("htm", "html", "shtml", "xhtml", "svg"), "html"),
    **dict.fromkeys(("ics", "vcs"), "calendar"),
    "pdf": "pdf",
}


class Text(NamedTuple):
    content: str  # within `MAX_TEXT_BYTES`
    whole: str
    is_html: bool = False
    is_document: bool = False  # and so is among the documents too


class Document(NamedTuple):
    """An attachment that has text for its reader."""

    kind: str  # "html", "pdf" or "calendar"
    content: bytes
    charset: str


class Mail:
    """Header names are in lower case. An attached message's parts count as the message's own."""

    __slots__ = (
        "_text_budget",
        "attachments",
        "documents",
        "forms",
        "has_message",
        "headers",
        "texts",
    )

    def __init__(self, root: Part) -> None:
        self.headers = root.headers
        self.texts: list[Text] = []
        self.attachments: list[Part] = []
        self.documents: list[Document] = []
        self.forms: list[str] = []  # each part's type, charset and transfer encoding
        self.has_message = False  # among its parts
        self._text_budget = MAX_TEXT_BYTES

    def add_tree(self, part: Part) -> None:
        check_cpu_time()
        children = part.children
        self.has_message |= part.is_message
        if part.content_type.startswith("multipart/"):
            if not children:
                raise DecodeError("the boundary never appears")
            self.forms.append(part.content_type)
            if part.content_type == "multipart/alternative":
                shown = _shown_alternative(children)
                for other in children if len(shown) < len(children) else ():
                    if other.content_type == "text/calendar":  # it is shown beside the text
                        self._add_document(other, "", other.decode_body)
                children = shown
        elif not children:
            self.add_leaf(part, part.decode_body)
        for child in children:
            if part.is_message:
                subject = first(child.headers, "subject")
                self.texts.append(Text(subject, subject))
            self.add_tree(child)

    def add_leaf(self, part: Part, body: Callable[[], bytes]) -> None:
        headers = part.headers
        labelled = _CHARSET.search(first(headers, "content-type"))
        label = labelled[1] if labelled else ""
        encoding = first(headers, "content-transfer-encoding")
        self.forms.append(f"{part.content_type} {label} {encoding}"[:100].lower())
        self.has_message |= part.content_type.startswith("message/")
        is_text = _is_text(part)
        if not is_text or part.filename:
            self.attachments.append(part)
        is_document = self._add_document(part, label, body)
        if is_text:
            self._add_text(body(), label, part.content_type == "text/html", is_document)

    def _add_text(self, body: bytes, label: str, is_html: bool, is_document: bool) -> None:
        whole = content = charsets.decode(body, label)
        if len(body) > self._text_budget:
            body = _within(body, self._text_budget) if self._text_budget > 0 else b""
            content = charsets.decode(body, label)
        self._text_budget -= len(body)
        self.texts.append(Text(content, whole, is_html, is_document))

    def _add_document(self, part: Part, label: str, body: Callable[[], bytes]) -> bool:
        """A file is opened by its name, whatever its type claims."""
        ending = part.filename.rpartition(".")[2].strip().lower()
        kind = _DOCUMENT_ENDINGS.get(ending) or _DOCUMENT_TYPES.get(part.content_type)
        if not kind or len(self.documents) == MAX_DOCUMENTS:
            return False
        if part.content_type == "text/html" or (kind == "pdf" and _is_text(part)):
            return False  # it is read as the text that it claims to be
        try:
            self.documents.append(Document(kind, body(), label))
        except DecodeError:
            return False
        return True


def parse(raw: bytes) -> Mail:
    if b"\n" not in raw:
        raw = raw.replace(b"\r", b"\n")
    start = _BEFORE_HEADER.match(raw)
    assert start is not None
    raw = raw[start.end() : MAX_MESSAGE_BYTES]
    if _is_ordinary(raw):
        try:
            root = TreeParser().parse_message(raw)
            mail = Mail(root)
            mail.add_tree(root)
        except ParseError:
            pass
        else:
            return mail
    return _salvage(raw)


def first(headers: dict[str, list[str]], name: str) -> str:
    values = headers.get(name)
    return values[0].rstrip() if values else ""


def _is_text(part: Part) -> bool:
    """A type that makes no sense means plain text (RFC 2045, 5.2)."""
    kind, slash, _ = part.content_type.partition("/")
    return not slash or kind in ("text", "message", "multipart")


def _is_ordinary(raw: bytes) -> bool:
    most_marks = _MOST_QUESTION_MARKS_TIMES_BYTES // (len(raw) + 1)
    if len(raw) > most_marks and raw.count(b"?") > most_marks:
        return False
    return len(raw) <= _ANY_STRUCTURE_BYTES or (
        raw.count(b"\n--") <= MAX_PARTS
        and len(_ATTACHED_MESSAGE.findall(raw)) <= _MOST_ATTACHED_MESSAGES
    )


def _shown_alternative(parts: list[Part]) -> list[Part]:
    """Readers show the last HTML version (RFC 2046, 5.1.4), so the others can say anything."""
    for part in reversed(parts):
        if part.children or (part.content_type == "text/html" and part.body):
            return [part]
    return parts


def _within(body: bytes, limit: int) -> bytes:
    """Both ends of an oversized text, so that filler at one end cannot push out the rest."""
    if len(body) > limit:
        body = body.replace(b"\r\n", b"\n")
    if len(body) > limit:
        body = body[: limit // 2] + b"\n" + body[len(body) - limit // 2 :]
    return body


def _salvage(raw: bytes) -> Mail:
    """Read what the parser refuses as a flat run of parts, whatever its boundaries claim."""
    parser = TreeParser()
    pieces = _DELIMITER.split(raw, MAX_PARTS)
    mail = _read_flat_parts(pieces, parser)
    if len(pieces) > MAX_PARTS:
        # Empty parts must not hide a later one. Its text does not count in the fingerprint.
        check_cpu_time(len(pieces[-1]) * _SECONDS_PER_SPLIT_BYTE)
        largest = heapq.nlargest(MAX_PARTS, _DELIMITER.split(pieces[-1]), key=len)
        later_parts = _read_flat_parts(largest, parser)
        mail.texts += [text._replace(content="") for text in later_parts.texts]
        mail.documents += later_parts.documents[: MAX_DOCUMENTS - len(mail.documents)]
    return mail


def _read_flat_parts(pieces: list[bytes], parser: TreeParser) -> Mail:
    mail = None
    for header, body in _flat_parts(pieces):
        part = parser.parse_header(header)
        mail = mail or Mail(part)
        encoding = first(part.headers, "content-transfer-encoding").lower()
        mail.add_leaf(part, partial(decode_leniently, body, encoding))
    assert mail is not None
    return mail


def _flat_parts(pieces: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
    for piece in pieces:
        piece = piece.lstrip(b" \t")
        fields: list[bytes] = []
        end = 0
        while len(fields) < MAX_FIELDS and (field := _FIELD.match(piece, end)):
            fields.append(field[0][:MAX_FIELD_BYTES].rstrip())
            end = field.end()
        yield b"\n".join([*fields, b"\n"]), piece[end:]


def decode_leniently(body: bytes, encoding: str) -> bytes:
    if "base64" in encoding:
        runs = (run.translate(None, _NOT_BASE64) for run in _BASE64_END.split(body, MAX_PARTS))
        return b"\n".join(
            binascii.a2b_base64(run + b"A" * (len(run) % 4 == 1) + b"==") for run in runs
        )
    return binascii.a2b_qp(body) if "quoted-printable" in encoding else body
