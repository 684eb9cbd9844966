"""The text of an HTML part, parted into what a reader sees and what seems hidden.

It takes one pass over the tags. The libraries build a tree, which takes quadratic time and memory
on unclosed formatting tags and on attributes, and a sender can supply those at will.
"""

import re
from typing import NamedTuple

from bayesmilter.message.budget import MAX_MARKUP_NAMES, Budget
from bayesmilter.message.charsets import decode_references
from bayesmilter.message.cpu_limit import check_cpu_time
from bayesmilter.message.styles import Look, inside
from bayesmilter.message.stylesheet import Features, Stylesheet
from bayesmilter.message.tags import Element, Tag, is_word_break, tag_of, without_link

_BYTES_FOR_A_TAG = 50  # besides its own
_MAX_DEPTH = 512
_MAX_ANCESTORS_FEATURES = 50

_TAGS_PER_SPLIT = 20_000  # one call of `re` holds the interpreter lock throughout
_MAX_KEPT_TAG = 1000
_TAGS_KEPT = 4096

_MARKUP = re.compile(
    r"""<(
        /[^>]*+
      | [a-z] (?!(?<=s)(?:tyle|cript)[\s/>]|(?<=t)itle[\s/>])
        [^>=]*+ (?: =\s*+(?:"[^"]*+"|'[^']*+')? [^>=]*+ )*+
      | style[^<]*+(?:<(?!/style)[^<]*+)*+(?:</style[^>]*+)?
      | script.*?(?:</script[^>]*+|\Z)
      | title.*?(?:</title[^>]*+|\Z)
      | !--(?:-?(?=>)|[^-]*+(?:-(?!-!?>)[^-]*+)*+(?:--!?)?)
      | [!?][^>]*+
    )>?""",
    re.DOTALL | re.VERBOSE,
)
_VARIABLE = re.compile(r"[;{\"'\s](--[\w-]{1,60}+)\s*+:\s*+([^;}\"'<>]{1,40})")
_VARIABLE_USE = re.compile(r"var\(\s*+(--[\w-]{1,60}+)\s*+(?:,([^()<>]{0,40}+))?\)")
_CELLS = ("td", "th")
_TABLE_PARTS = frozenset([*_CELLS, "tr", "tbody", "thead", "tfoot", "table"])
_UNSTYLED: Tag = "", "", (), False, None
_UNSTYLED_BREAK: Tag = "", "", (), True, None

_tags: dict[str, Tag] = {}  # most tags of a page are the same few, and so are a sender's pages


class Page(NamedTuple):
    text: str
    hidden: str
    links: list[str]
    tags: int


def render(html: str, budget: Budget | None = None) -> Page:
    """The result is in lower case. Past `budget`, tags are removed and their styles are ignored."""
    budget = budget or Budget()
    html = html.lower()
    if "var(" in html and budget.variable_use_count:
        html = _with_variables_filled_in(html, budget)
    pieces = _MARKUP.split(html, budget.tag_count) if budget.tag_count else [html]
    budget.tag_count -= len(pieces) // 2
    past_the_limit = ""
    if not budget.tag_count:
        past_the_limit, pieces[-1] = _strip_tags(pieces[-1]), ""
    # Every page lies in these two, whether it says so or not.
    markups, texts = ["html", "body", *pieces[1::2]], ["", *pieces[0::2]]
    tags, links = _read_tags(markups, budget)
    whole = [markup for markup in tags if markup.startswith(("style", "title"))]
    css = " ".join([_content(markup) for markup in whole if markup[0] == "s"])
    shown, hidden = _walk(markups, texts, tags, Stylesheet(css, budget) if css else None)
    hidden += [f" {_content(markup)}" for markup in whole if markup[0] == "t"]
    return Page(
        decode_references("".join([*shown, past_the_limit])),
        decode_references("".join(hidden)),
        links,
        len(markups) - 2,
    )


def _strip_tags(html: str) -> str:
    """Remove the markup of `html`. As on a styled page, an inline tag does not split a word."""
    chunks = []
    while html:
        check_cpu_time()
        pieces = _MARKUP.split(html, _TAGS_PER_SPLIT)
        markups = pieces[1::2]
        html = pieces.pop() if len(markups) == _TAGS_PER_SPLIT else ""
        separators = {markup: " " if is_word_break(markup) else "" for markup in set(markups)}
        pieces[1::2] = map(separators.__getitem__, markups)
        chunks.append("".join(pieces))
    return "".join(chunks)


def _with_variables_filled_in(html: str, budget: Budget) -> str:
    values = dict(_VARIABLE.findall(html))
    html, use_count = _VARIABLE_USE.subn(
        lambda use: values.get(use[1]) or use[2] or "inherit", html, budget.variable_use_count
    )
    budget.variable_use_count -= use_count
    return html


def _content(element: str) -> str:
    """Of a `style` or a `title`, which is matched whole."""
    return element.partition(">")[2].partition(f"</{element[:5]}")[0]


def _read_tags(markups: list[str], budget: Budget) -> tuple[dict[str, Tag], list[str]]:
    """Parse each distinct tag of `markups`, and return the tags and their links."""
    tags = dict.fromkeys(markups, _UNSTYLED)
    links = []
    names, remaining_bytes = budget.markup_names, budget.distinct_tag_bytes
    for markup in tags:
        if remaining_bytes < 0 or len(names) > MAX_MARKUP_NAMES:
            if is_word_break(markup):
                tags[markup] = _UNSTYLED_BREAK
            continue
        plain = markup
        if markup[0] in "ai":
            plain, link = without_link(markup)
            links.append(link)
        remaining_bytes -= _BYTES_FOR_A_TAG + min(len(plain), 3 * _MAX_KEPT_TAG)
        if not (tag := _tags.get(plain)):
            check_cpu_time()
            tag = tag_of(plain)
            if len(_tags) >= _TAGS_KEPT:
                _tags.clear()
            if len(plain) <= _MAX_KEPT_TAG:
                _tags[plain] = tag
        tags[markup] = tag
        if element := tag[-1]:
            names.update(element.names)
    budget.distinct_tag_bytes = remaining_bytes
    return tags, list(filter(None, links))


def _walk(
    markups: list[str], texts: list[str], tags: dict[str, Tag], stylesheet: Stylesheet | None
) -> tuple[list[str], list[str]]:
    """`texts` has what follows each tag."""
    shown: list[str] = []
    hidden: list[str] = []
    open_names = [""]
    outer: list[_State] = []
    state = _State(Look(), frozenset(), shown)
    for markup, text in zip(markups, texts, strict=True):
        opens, closes, ends, breaks_words, element = tags[markup]
        if closes and (open_names[-1] == closes or _is_open(closes, open_names)):
            while open_names.pop() != closes:
                outer.pop()
            state = outer.pop()
        elif element:
            while open_names[-1] in ends:
                open_names.pop()
                state = outer.pop()
            if opens and len(outer) < _MAX_DEPTH:
                open_names.append(opens)
                outer.append(state)
                if stylesheet or element.effects:
                    if markup not in state.inner:
                        state.inner[markup] = state.inside(element, stylesheet, shown, hidden)
                    state = state.inner[markup] or state
                    if state.text is not outer[-1].text:
                        hidden.append(" ")
        if breaks_words:
            state.text.append(" ")
            if state.text is hidden and not state.look.is_removed:
                shown.append(" ")
        if text:
            state.text.append(text)
    return shown, hidden


class _State:
    """What holds inside an element."""

    __slots__ = ("above", "inner", "look", "text")

    def __init__(self, look: Look, above: Features, text: list[str]) -> None:
        self.look = look
        self.above = above  # of its features and its ancestors', those that a rule asks for
        self.text = text  # where its text goes
        self.inner: dict[str, _State | None] = {}  # by the tags that have been met in it

    def inside(
        self, element: Element, stylesheet: Stylesheet | None, shown: list[str], hidden: list[str]
    ) -> _State | None:
        """None if the element changes nothing."""
        check_cpu_time()
        effects, above = element.effects, self.above
        if stylesheet:
            if stylesheet.may_style(element.features):
                effects = stylesheet.cascade(element.features, above, element.given, element.style)
            asked = stylesheet.asked_of_ancestors.intersection(element.features)
            if asked and len(above) < _MAX_ANCESTORS_FEATURES:
                above = above | asked
        look = inside(self.look, effects) if effects else self.look
        if look == self.look and above == self.above:
            return None
        return _State(look, above, shown if look.is_visible else hidden)


def _is_open(name: str, open_names: list[str]) -> bool:
    """Only a table's own end tags reach out of a cell."""
    check_cpu_time()
    if name not in open_names:
        return False
    within = open_names[len(open_names) - open_names[::-1].index(name) :]
    return name in _TABLE_PARTS or not any(map(within.__contains__, _CELLS))
