"""Fit a message's text into what is read of it, so that no padding can push out the pitch."""

from collections.abc import Iterator
from typing import NamedTuple

from bayesmilter.message.content import Content
from bayesmilter.message.disguises import unmask, without_long_runs
from bayesmilter.message.site_marks import without_banner

MAX_TEXT = 6000  # characters; about 1,000 words. Learning twice as much caught no more spam.
MAX_DOCUMENT_TEXT = 3000  # of all attachments together
MAX_FURTHER_TEXT = 1 << 20  # of words that have not occurred before

_MAX_HIDDEN_TEXT = 1500  # that is read with its pairs of words
_FEW_WORDS = 20
_SLICE = 1 << 18
_SPACE_OR_X = bytes(ord(" " if chr(byte).isspace() else "x") for byte in range(256))


class Excerpt(NamedTuple):
    body: str
    documents: str
    # The further text is what seems hidden, and what a long text has no room for. It is judged, but
    # learned only if the message shows so little that we may have misread it.
    further_learned: str
    further: str
    words: int  # of the body
    hidden_words: int


def excerpt_of(shown: Content, recipient: str, disguises: set[str], is_lesson: bool) -> Excerpt:
    left_out: list[str] = []
    text = without_banner(shown.text)
    body = _fitted(
        text.replace(recipient, " ") if recipient else text, MAX_TEXT, disguises, left_out
    )
    share = MAX_DOCUMENT_TEXT // max(len(shown.documents), 1)
    documents = " ".join([_fitted(each, share, disguises, left_out) for each in shown.documents])
    hidden = _fitted(shown.hidden.strip(), _MAX_HIDDEN_TEXT, set(), left_out)
    words = _count_words(body)
    learned, further = ("", hidden) if words > _FEW_WORDS else (hidden, "")
    if is_lesson:
        further = ""
    elif left_out:
        further += " " + _distinct_words(" ".join(left_out))
    return Excerpt(body, documents, learned, further, words, _count_words(hidden))


def _count_words(text: str) -> int:
    """As `len(text.split())`, which makes an object of each."""
    if not text.isascii():
        return len(text.split())
    return (b" " + text.encode()).translate(_SPACE_OR_X).count(b" x")


def _fitted(text: str, room: int, disguises: set[str], left_out: list[str]) -> str:
    """Both ends of a long text. Its middle is added to `left_out`."""
    if len(text) > room:
        text = " ".join([" ".join(each.split()) for each in _slices(without_long_runs(text))])
    if len(text) > room:
        start, end = room * 3 // 4, 1 - room // 4
        left_out.append(text[start - 20 : end + 20])
        text = f"{text[:start]} {text[end:]}"
    return unmask(text, disguises)[:room]


def _distinct_words(text: str) -> str:
    """Padding repeats itself, so what is left of it is short."""
    words: dict[str, None] = {}
    for each in _slices(text):
        words.update(dict.fromkeys(each.split()))
        if len(words) > MAX_FURTHER_TEXT // 4:
            break
    distinct = " ".join(words)[:MAX_FURTHER_TEXT]
    return unmask(distinct[:_SLICE], set())[: 2 * _SLICE] + distinct[_SLICE:]


def _slices(text: str) -> Iterator[str]:
    """A list of all the words of a long text would take many times its memory."""
    return (text[start : start + _SLICE] for start in range(0, len(text), _SLICE))
