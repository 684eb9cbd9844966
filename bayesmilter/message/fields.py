"""Choose what is read from a message: its text, its author's header fields and its build.

Relays, filters and mailboxes add header fields under any name they like, above or below the
author's. So only fields known to be the author's are read, and the names of those between them.
"""

import re
from collections.abc import Collection
from email.errors import HeaderParseError
from email.header import decode_header
from string import punctuation
from typing import NamedTuple

from bayesmilter.errors import printable
from bayesmilter.message import charsets, links, shapes
from bayesmilter.message.content import Content
from bayesmilter.message.disguises import unmask
from bayesmilter.message.excerpt import excerpt_of
from bayesmilter.message.mime import Mail, first
from bayesmilter.message.route import Route
from bayesmilter.message.site_marks import untagged

_MAX_FIELD = 200
_MAX_SHOWN = 320  # the longest address
_MAX_LINKS = 10
_MAX_LINK_TEXT = 600
_MAX_ATTACHMENTS = 10
_MAX_FILE_NAME = 60
_MAX_NAMES = 30
_MAX_MARKUP_NAMES = 500

# A list or a mail program adds several fields that all say the same, so one speaks for each.
_WORDED_HEADERS = (
    "from",
    "to",
    "reply-to",
    "x-mailer",
    "user-agent",
    "list-id",
    "organization",
    "content-language",
)
_ORDERED_HEADERS = frozenset(_WORDED_HEADERS).union(
    "cc subject date message-id in-reply-to references mime-version content-type "
    "content-transfer-encoding content-disposition content-class thread-index thread-topic "
    "errors-to list-post list-help mailing-list x-mailing-list x-mailman-version x-beenthere "
    "sender list-unsubscribe precedence x-msmail-priority x-accept-language x-sender feedback-id "
    "auto-submitted x-priority x-mimeole importance".split()
)
# Names that start like this are added or dropped on the way, wherever they stand.
_NOT_THE_AUTHORS = tuple(
    "x-spam x-virus x-rspamd x-mozilla x-imap x-uid x-keywords x-status status received arc- "
    "return-path delivered-to x-original-to authentication-results content-length lines bcc "
    "resent-bcc".split()
)

# A field's number is part of every stored token, so a change here is a new `TOKENS_VERSION`.
FIELDS = (
    *("text", "form", "layout", "subject", "file", "id", *_WORDED_HEADERS),
    *("markup", "link", "count", "shape", "route", "via"),
)
TEXT, FORM, LAYOUT, SUBJECT, FILE, ID = range(6)
MARKUP, LINK, COUNT, SHAPE, ROUTE, VIA = range(len(FIELDS) - 6, len(FIELDS))
# To holds the recipient's own address, which says nothing of the message.
_NUMBERED_HEADERS = {name: FIELDS.index(name) for name in _WORDED_HEADERS if name != "to"}

_NO_PUNCTUATION = bytes.maketrans(punctuation.encode(), b" " * len(punctuation))
_UNSEEN = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"))
_ADDRESS = re.compile(r"[\w.+-]{1,64}@[\w.-]{4,99}")
_ENCODED_WORD = re.compile(r"=\?[^?\s]+\?[bq]\?[^?]*\?=", re.IGNORECASE)


class Reading(NamedTuple):
    fields: list[int]  # of each passage
    passages: list[str]  # to be split into words; the last two are the further text
    forms: list[tuple[int, Collection[str]]]  # by field; each is one token, as it stands


class _Layout(NamedTuple):
    words: str
    forms: list[str]
    worded: list[str]  # the names of the fields to read
    fields: list[int]  # their numbers


def read(mail: Mail, content: Content, route: Route, is_lesson: bool) -> Reading:
    headers = mail.headers
    disguises: set[str] = set()
    layout = _layout(list(headers))
    values = [header_text(headers[name][0]) for name in layout.worded]
    values += (
        first(headers, "message-id").partition("@")[2][:_MAX_FIELD],
        " ".join([part.filename[-_MAX_FILE_NAME:] for part in mail.attachments[:_MAX_ATTACHMENTS]]),
    )
    subject = untagged(header_text(first(headers, "subject")))
    forms = shapes.of_fields(headers, subject)
    subject = unmask(subject, disguises)[:_MAX_FIELD]
    targets = " ".join(content.links[:_MAX_LINKS])[:_MAX_LINK_TEXT]
    recipient = _ADDRESS.search(first(headers, "to")[:_MAX_FIELD])
    text = excerpt_of(content, recipient[0].lower() if recipient else "", disguises, is_lesson)
    counts = {"words": text.words}
    if content.tags:
        counts |= {"hidden": text.hidden_words, "tags": content.tags, "links": len(content.links)}
    # The subject and the links are text as well, so a word learned in one place counts in all.
    passages = _without_punctuation(values, disguises)
    passages += layout.words, subject, subject, targets, text.body, text.documents
    passages += text.further_learned, text.further
    forms += *mail.forms[:_MAX_ATTACHMENTS], " + ".join(mail.forms[:6]), *layout.forms
    forms += *sorted(disguises), *content.forms
    return Reading(
        [*layout.fields, ID, FILE, LAYOUT, SUBJECT, *[TEXT] * 6],
        passages,
        [
            (FORM, forms),
            (MARKUP, sorted(content.markup)[:_MAX_MARKUP_NAMES]),
            (LINK, sorted(links.described(content.links + links.found_in(text.body)))),
            (COUNT, [f"{name} {shapes.roughly(count)}" for name, count in counts.items()]),
            (SHAPE, shapes.of_addresses(headers)),
            (ROUTE, route.known),
            (VIA, route.claimed),
        ],
    )


def header_text(value: str) -> str:
    """Readers also decode the encoded words that RFC 2047 forbids and the parser leaves."""
    if "=?" in value:
        value = _ENCODED_WORD.sub(_decode_word, value[: 10 * _MAX_FIELD])
    return value[:_MAX_FIELD]


def shown(text: str) -> str:
    """On one line, and with nothing that could drive a terminal or turn the text around."""
    if len(text) <= _MAX_SHOWN and text.isprintable():
        return text
    return printable(" ".join(text[:_MAX_SHOWN].translate(_UNSEEN).split()), _MAX_SHOWN)


def _without_punctuation(values: list[str], disguises: set[str]) -> list[str]:
    """Joined, these many short values take one call of each step."""
    joined = unmask("\0".join([value.replace("\0", "") for value in values]), disguises)
    spaced = joined.encode("utf-8", "surrogatepass").translate(_NO_PUNCTUATION)
    return [value[:_MAX_FIELD] for value in spaced.decode("utf-8", "surrogatepass").split("\0")]


def _layout(names: list[str]) -> _Layout:
    """The order of the author's fields, and other names between them."""
    known = [name for name in names if name in _ORDERED_HEADERS]
    span = names[names.index(known[0]) : names.index(known[-1])] if known else []
    others = [
        name[:_MAX_FIELD]
        for name in span
        if name not in _ORDERED_HEADERS and not name.startswith(_NOT_THE_AUTHORS)
    ]
    order = " ".join(known).replace("-", "")
    worded = [name for name in known if name in _NUMBERED_HEADERS]
    numbers = [_NUMBERED_HEADERS[name] for name in worded]
    return _Layout(f"^ {order} $", [order, *others[:_MAX_NAMES]], worded, numbers)


def _decode_word(word: re.Match[str]) -> str:
    try:
        [(encoded, label), *_] = decode_header(word[0])
    except HeaderParseError:
        return word[0]
    return charsets.decode(encoded, label) if label else word[0]
