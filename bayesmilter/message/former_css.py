"""The styles that `former_html.py` follows. Frozen, as that is."""

import re
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

_MAX_SELECTORS = 2000
_MAX_RULE_LENGTH = 500
_MAX_CLASSES = 8
_SMALLEST_LEGIBLE_PIXELS = 3
_PIXELS_PER = {"pt": 1.33, "em": 16, "rem": 16, "%": 0.16}
_RELATIVE_UNITS = ("em", "%")
_NAMED_COLOURS = {"white": "ffffff", "black": "000000"}
_UNKNOWN_BACKGROUND = "?"

_ATTRIBUTE = re.compile(
    r"""\s(style|class|id|color|bgcolor|background|text|hidden)(?![\w-])"""
    r"""(?:\s*+=\s*+(?:"([^"]*+)|'([^']*+)|(\S*+)))?|="[^"]*+"|='[^']*+'"""
)
_AS_DECLARATION = {
    "color": "color:{}",
    "text": "color:{}",
    "bgcolor": "background:{}",
    "background": "background:url",
    "hidden": "display:none",
}
_DECLARATION = re.compile(
    r";\s*+(display|visibility|opacity|overflow|(?:max-)?height|width|left|text-indent"
    r"|font(?:-size)?|color|background(?:-color|-image)?)\s*+:\s*+([^;]*+)"
)
_CONDITIONAL_BLOCK = re.compile(r"@media[^{]*+\{?(?:[^{}]*+\{[^{}]*+\})*+")
_SIMPLE_SELECTOR = re.compile(r"[a-z0-9]*+([.#][\w-]+)")
_LENGTH = re.compile(r"(\d{1,6}(?:\.\d{0,6})?|\.\d{1,6})\s*([a-z%]*)")
_HEX_COLOUR = re.compile(r"#?\b([0-9a-f]{6}|[0-9a-f]{3})\b")
_RGB_COLOUR = re.compile(r"rgba?\(\s*(\d{1,3})[\s,]+(\d{1,3})[\s,]+(\d{1,3})")

_Declarations = tuple[tuple[str, str], ...]  # each property once, with its last value


class Look(NamedTuple):
    """What an element passes on to its content."""

    visible: bool = True
    removed: bool = False  # no descendant can undo this
    invisible: bool = False
    tiny: bool = False
    colour: str = "000000"
    background: str = "ffffff"


PLAIN = Look()


class Styling(NamedTuple):
    """What one tag's attributes say about its look."""

    selectors: tuple[str, ...]
    declarations: _Declarations


def _parse_declarations(css: str) -> _Declarations:
    return tuple(dict(_DECLARATION.findall(";" + css)).items())


def styling_of(tag: str) -> Styling | None:
    selectors = []
    declarations = []
    inline = ""
    for name, double_quoted, single_quoted, unquoted in _ATTRIBUTE.findall(tag):
        value = double_quoted or single_quoted or unquoted
        if name == "style":
            inline = value
        elif name == "class":
            selectors += ["." + each for each in value.split()]
        elif name == "id":
            selectors.append("#" + value)
        elif name:
            declarations.append(_AS_DECLARATION[name].format(value))
    if not (selectors or declarations or inline):
        return None
    return Styling(tuple(selectors), _parse_declarations(";".join([*declarations, inline])))


class Stylesheet:
    """A page's rules for single classes and ids."""

    def __init__(self, css: str) -> None:
        self._rules: dict[str, _Declarations] = {}
        # A rule that we cannot match may be what makes white text legible.
        self._trust_colours = "background" not in css
        if not css:
            return
        for rule in _CONDITIONAL_BLOCK.sub("", css).split("}", _MAX_SELECTORS):
            selectors, _, declarations = rule.partition("{")
            parsed = _parse_declarations(declarations[:_MAX_RULE_LENGTH])
            for selector in selectors.split(",", 50):
                if simple := _SIMPLE_SELECTOR.fullmatch(selector.strip(" \t\r\n<!-")):
                    self._rules[simple[1]] = parsed

    def inside(self, outer: Look, styling: Styling) -> Look:
        selectors, declarations = styling
        if selectors and self._rules:
            matched = [self._rules.get(selector, ()) for selector in selectors[:_MAX_CLASSES]]
            declarations = tuple(dict(chain(*matched, declarations)).items())
        return _apply(outer, declarations, self._trust_colours)


@lru_cache(maxsize=1024)
def _apply(outer: Look, declarations: _Declarations, trust_colours: bool) -> Look:
    style = dict(declarations)
    if not style:
        return outer
    _, removed, invisible, tiny, colour, background = outer
    removed = removed or _removes(style)
    if "visibility" in style:
        invisible = not style["visibility"].startswith("visible")
    if "font-size" in style:
        tiny = _is_tiny(style["font-size"], tiny)
    elif "font" in style:
        tiny = False
    if "color" in style:
        colour = _colour(style["color"])
    for name in ("background-color", "background", "background-image"):
        if name in style and not style[name].startswith(("none", "transparent")):
            background = _UNKNOWN_BACKGROUND if "url" in style[name] else _colour(style[name])
    blends_in = colour == "transparent" or (trust_colours and colour == background)
    visible = not (removed or invisible or tiny or blends_in)
    return Look(visible, removed, invisible, tiny, colour, background)


def _removes(style: dict[str, str]) -> bool:
    if style.get("display", "").startswith("none") or _is_zero(style.get("opacity")):
        return True
    if style.get("overflow", "").startswith("hidden"):
        return any(_is_zero(style.get(side)) for side in ("height", "max-height", "width"))
    return any(
        style.get(side, "").startswith(("-999", "-1000")) for side in ("left", "text-indent")
    )


def _is_zero(value: str | None) -> bool:
    length = _LENGTH.match(value) if value else None
    return length is not None and float(length[1]) == 0


def _is_tiny(size: str, outer_is_tiny: bool) -> bool:
    length = _LENGTH.match(size)
    if length is None:
        return outer_is_tiny and size.startswith("inherit")
    if outer_is_tiny and length[2] in _RELATIVE_UNITS:
        return True
    return float(length[1]) * _PIXELS_PER.get(length[2], 1) < _SMALLEST_LEGIBLE_PIXELS


@lru_cache(maxsize=4096)
def _colour(value: str) -> str:
    if rgb := _RGB_COLOUR.search(value):
        return "".join(f"{int(channel):02x}" for channel in rgb.groups())
    if digits := _HEX_COLOUR.search(value):
        return digits[1] if len(digits[1]) == 6 else "".join(2 * digit for digit in digits[1])
    name = value.partition(" ")[0].partition("!")[0]
    return _NAMED_COLOURS.get(name, name)
