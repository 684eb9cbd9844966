"""One HTML tag: what it opens or closes, and all that it says. Input is in lower case."""

import re
from functools import lru_cache
from typing import NamedTuple

from bayesmilter.message.charsets import decode_references
from bayesmilter.message.styles import Effects, Style, style_of

_MAX_TAG = 10_000
_MAX_ATTRIBUTES = 100
_MAX_STYLE = 2000
_MAX_CLASSES = 50
_MAX_LINK = 2000
_MAX_NAME = 30

_NAME = re.compile(r"(/?)([a-z][^\s/>]*+)?")
_ATTRIBUTE = re.compile(r"""([^\s/=]++)(?:\s*+=\s*+(?:"([^"]*+)"?|'([^']*+)'?|(\S*+)))?""")
_LINK = re.compile(
    r"""((?:a|img)\s(?>[^=]*+=\s*+(?:"[^"]*+"|'[^']*+'|\S*+)){0,99}?"""
    r"""\s*+(?:href|src)\s*+=)\s*+(?:"([^"]*+)"?|'([^']*+)'?|(\S*+))"""
)
_NONE = Style()
_BARE_COLOUR = re.compile(r"[0-9a-f]{6}")

_WITHOUT_CONTENT = frozenset(
    "area base br col embed hr img input link meta script source style title track wbr".split()
)
_BLOCKS = frozenset(
    "address article aside blockquote center dd details div dl dt fieldset figure footer form h1 "
    "h2 h3 h4 h5 h6 header hr li main nav ol p pre section table ul".split()
)
_BREAKS_WORDS = _BLOCKS.union(
    "body br button caption img input option summary td text th tr".split()
)
# HTML ignores the slash of `<div/>`, and SVG does not.
_NEVER_SELF_CLOSING = _BREAKS_WORDS.union("a b font i span strong u".split())
_ENDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_BLOCKS, ("p",)),
    "li": ("li", "p"),
    "td": ("td", "th"),
    "th": ("td", "th"),
    "tr": ("tr", "td", "th"),
}
_BY_NAME = {
    **dict.fromkeys(
        "audio datalist desc dialog iframe metadata noembed noframes rp template video".split(),
        "display:none",
    ),
    "a": "color:#00e",
    "small": "font-size:83%",
    "sub": "font-size:83%",
    "sup": "font-size:83%",
}
_BY_ATTRIBUTE = {
    "bgcolor": "background-color:{}",
    "color": "color:{}",
    "hidden": "display:none",
    "size": "font-size:medium",
    "text": "color:{}",
}


class Element(NamedTuple):
    """What a start tag says, beyond its link."""

    effects: Effects  # on a page with no rules
    given: Effects  # by its name and its attributes, which any rule outranks
    style: Style
    features: tuple[str, ...]
    names: tuple[str, ...]  # its own, its attributes' and its style's


# The element that it opens, the one that it closes, those that need no end tag before it, whether
# it breaks words, and the rest. A plain tuple unpacks several times faster than a named one.
Tag = tuple[str, str, tuple[str, ...], bool, Element | None]


def without_link(markup: str) -> tuple[str, str]:
    """And the link. Tags that differ only in that are read once."""
    found = _LINK.match(markup)
    if not found:
        return markup, ""
    link = (found[2] or found[3] or found[4] or "").strip()[:_MAX_LINK]
    return f'{found[1]}""{markup[found.end() :]}', link


def is_word_break(markup: str) -> bool:
    """Whether the tag separates the text on its two sides, as a block does."""
    named = _NAME.match(markup)
    return named is not None and named[2] in _BREAKS_WORDS


def tag_of(markup: str) -> Tag:
    """`markup` is what stands between the brackets."""
    named = _NAME.match(markup)
    assert named is not None
    is_closing, name = named[1], named[2] or ""
    breaks_words = name in _BREAKS_WORDS
    if is_closing or name in ("", "script", "style", "title"):
        return (
            "",
            name if is_closing and name not in ("body", "html") else "",
            (),
            breaks_words,
            None,
        )
    found = _ATTRIBUTE.findall(markup, named.end(), _MAX_TAG)[
        _MAX_ATTRIBUTES::-1
    ]  # so that the first counts
    attributes = {key: a or b or c for key, a, b, c in found}
    style = style_of(_decoded(attributes["style"])[:_MAX_STYLE]) if "style" in attributes else _NONE
    given: Effects = ()
    if name in _BY_NAME or not _BY_ATTRIBUTE.keys().isdisjoint(attributes):
        given = style_of(_presentation(name, attributes)).normal
    names = _names(name, *attributes)
    features = "*", name, *names[1:]
    if "class" in attributes:
        features += tuple([f".{each}" for each in attributes["class"].split()[:_MAX_CLASSES]])
    if "id" in attributes:
        features += (f"#{attributes['id']}",)
    is_empty = name in _WITHOUT_CONTENT or (markup[-1] == "/" and name not in _NEVER_SELF_CLOSING)
    effects = given + style.normal + style.important
    element = Element(effects, given, style, features, names + style.names)
    return "" if is_empty else name, "", _ENDS.get(name, ()), breaks_words, element


@lru_cache(maxsize=2048)
def _names(name: str, *attributes: str) -> tuple[str, ...]:
    proper = (key for key in attributes if key[0].isalpha() and key[-1].isalnum())
    return f"<{name[:_MAX_NAME]}", *[f"[{key[:_MAX_NAME]}" for key in proper]


def _decoded(value: str) -> str:
    return decode_references(value) if "&" in value else value


def _presentation(name: str, attributes: dict[str, str]) -> str:
    """What a browser makes of the tag by itself, as CSS."""
    declarations = [_BY_NAME.get(name, "") if name != "a" or "href" in attributes else ""]
    for key in sorted(_BY_ATTRIBUTE.keys() & attributes):
        value = attributes[key].strip()[:_MAX_NAME]
        declarations.append(
            _BY_ATTRIBUTE[key].format("#" * bool(_BARE_COLOUR.match(value)) + value)
        )
    return ";".join(declarations)
