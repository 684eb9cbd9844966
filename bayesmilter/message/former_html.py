"""An HTML part as format 1 read it. Its lessons are stored under a hash of this, so it is frozen.

tests/test_formats.py pins it. `html.py` is the reader behind the tokens.
"""

import re
from typing import NamedTuple

from bayesmilter.message.charsets import decode_references
from bayesmilter.message.former_css import PLAIN, Look, Stylesheet, Styling, styling_of

MAX_TAGS = 30_000  # past these, tags are still removed, but their styles are not followed
_MAX_DEPTH = 200
_MAX_TAG = 2000
_TAGS_KEPT = 4096

_MARKUP = re.compile(
    r"""<(
        /[^>]*+
      | [a-z] (?!(?<=s)(?:tyle|cript)\b|(?<=t)itle\b)
        [^>=]*+ (?: =(?:"[^"]*+"|'[^']*+')? [^>=]*+ )*+
      | style\b.*?(?:</style[^>]*+|\Z)
      | script\b.*?(?:</script[^>]*+|\Z)
      | title\b.*?(?:</title[^>]*+|\Z)
      | !--.*?(?:--(?=>)|\Z)
      | [!?][^>]*+
    )>?""",
    re.DOTALL | re.VERBOSE,
)
_NAME = re.compile(r"(/?)([a-z0-9]*)")
_STYLE_BLOCK = re.compile(r"<style\b[^>]*+>?([^<]*+(?:<!--[^<]*+)?)")
_TARGET = re.compile(r"""(?:href|src)\s*=\s*["']?\s*([^\s"'>]+)""")

_WITHOUT_CONTENT = frozenset(
    ["", *"br img hr meta link input area base col wbr style script title".split()]
)
_CLOSED_BY_SIBLING = frozenset(["p", "li", "td", "tr"])
_BREAKS_WORDS = frozenset(
    "address article aside blockquote body br button caption center dd div dl dt figure footer "
    "form h1 h2 h3 h4 h5 h6 header hr img input li main nav ol option p pre section table td th "
    "tr ul".split()
)


class Page(NamedTuple):
    text: str
    links: list[str]


# The element that it opens, the one that it closes, whether it breaks words, its link and its
# styling. A plain tuple unpacks several times faster than a named one.
_Tag = tuple[str, str, bool, str, Styling | None]


class _Tags(dict[str, _Tag]):
    """Most tags of a page are the same few, so each is read once."""

    def __missing__(self, markup: str) -> _Tag:
        tag = _tag(markup[:_MAX_TAG])
        if len(self) >= _TAGS_KEPT:  # two threads can carry it past the limit
            self.clear()
        if len(markup) <= _MAX_TAG:
            self[markup] = tag
        return tag


_tags = _Tags()


def render(html: str) -> Page:
    """The result is in lower case."""
    html = html.lower()
    stylesheet = Stylesheet(" ".join(_STYLE_BLOCK.findall(html)) if "<style" in html else "")
    pieces = _MARKUP.split(html, MAX_TAGS)
    if len(pieces) > 2 * MAX_TAGS:
        pieces[-1] = _MARKUP.sub(" ", pieces[-1])

    shown = [pieces[0]]
    links: list[str] = []
    open_names = [""]
    outer_looks: list[Look] = []
    look = PLAIN
    tags = map(_tags.__getitem__, pieces[1::2])
    for (opens, closes, breaks_words, link, styling), text in zip(tags, pieces[2::2], strict=True):
        if breaks_words and not look.removed:
            shown.append(" ")
        if link:
            links.append(link)
        if closes and (open_names[-1] == closes or (not opens and closes in open_names)):
            while open_names.pop() != closes:
                outer_looks.pop()
            look = outer_looks.pop()
        if opens and len(open_names) < _MAX_DEPTH:
            open_names.append(opens)
            outer_looks.append(look)
            if styling:
                look = stylesheet.inside(look, styling)
        if text and look.visible:
            shown.append(text)
    return Page(decode_references("".join(shown)), links)


def _tag(markup: str) -> _Tag:
    named = _NAME.match(markup)
    assert named is not None
    is_closing, name = named.groups()
    element = "" if name in _WITHOUT_CONTENT else name
    if is_closing:
        return "", element, name in _BREAKS_WORDS, "", None
    target = name in ("a", "img") and _TARGET.search(markup)
    return (
        element,
        element if name in _CLOSED_BY_SIBLING else "",
        name in _BREAKS_WORDS,
        target[1] if target else "",
        styling_of(markup) if element else None,
    )
