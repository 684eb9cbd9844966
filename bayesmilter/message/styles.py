"""What CSS declarations do to whether text can be seen. Input is in lower case.

The rules lean towards "hidden", as such text is still read and only loses its power to excuse.

tinycss2 would take ten times as long over a page as all the rest of judging. So it is given one
declaration at a time, only those that can matter, and each only once.
"""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import tinycss2
from tinycss2.color4 import parse_color

from bayesmilter.message.cpu_limit import check_cpu_time

Colour = tuple[float, float, float, float]  # red, green, blue and alpha, from 0 to 1
Effects = tuple[tuple[str, Any], ...]  # each names one aspect of the look, and its value

_MAX_DECLARATION = 200
_MAX_NAME = 40
_SMALLEST_LEGIBLE_PIXELS = 4
_FAINTEST_LEGIBLE = 0.14  # of the difference between black and white; #ddd on white has 0.13
_OFF_THE_PAGE_PIXELS = 500
_PIXELS_PER = {"pt": 4 / 3, "pc": 16, "in": 96, "cm": 38, "mm": 3.8, "rem": 16, "vw": 8, "vh": 8}
_FONT_SIZES_PER = {"em": 1, "ex": 0.5, "ch": 0.5, "%": 0.01}
_TRANSPARENT: Colour = (0, 0, 0, 0)
_FROM_THE_PARENT = ("inherit", "unset", "revert", "currentcolor")

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.DOTALL)
_DECLARATION = re.compile(r"""(?:[^;"'(]++|"[^"]*+"?|'[^']*+'?|\([^)]*+\)?)++""")
_ORDINARY_LENGTH = re.compile(
    r"\s*(?:(?:max-|line-)?(?:height|width)|margin-\w+): ?(?:[1-9]\d\d?(?:\.\d+)?(?:px|%)|auto)\s*"
)
_HEIGHTS, _WIDTHS = ("height", "max-height", "line-height"), ("width", "max-width")
_OFFSETS = ("left", "top", "right", "bottom", "text-indent", "margin-left", "margin-top")
# The values of these that hide an element, and all that it holds.
_HIDING_VALUES = {
    name: re.compile(values)
    for name, values in {
        "display": r"none|table-column",
        "content-visibility": r"hidden",
        "clip": r"rect",
        "clip-path": r"(?!none|inset\(0)",
        "mask": r"(?!none)",
        "mask-image": r"(?!none)",
        "filter": r".*(opacity\(0?\.?[01]\b|opacity\(0?\.0|blur\(\d\d)",
        "transform": r".*(scale\w*\(0?(\.[012]\d*|0)[,)]|translate.*\d{4}|rotate[xy]\(-?90)",
        "scale": r"0?(\.[012]\d*|0)\b(?!\.)",
        "zoom": r"0?\.[012]|1?\d%",
        "translate": r".*\d{4}",
        "letter-spacing": r"-(\d\d|[5-9]px|0?\.[4-9]\d*em|[1-9]\d*em)",
    }.items()
}
_FOLLOWED = frozenset(
    "color -webkit-text-fill-color background background-color background-image font font-size "
    "opacity visibility overflow overflow-x overflow-y".split()
).union(_HEIGHTS, _WIDTHS, _OFFSETS, _HIDING_VALUES)


class Style(NamedTuple):
    normal: Effects = ()
    important: Effects = ()
    names: tuple[str, ...] = ()  # each property, alone and with its value


class Look(NamedTuple):
    """What an element passes on to its content."""

    is_visible: bool = True
    is_removed: bool = False  # no descendant can undo this
    is_invisible: bool = False
    pixels: float = 16
    opacity: float = 1
    colour: Colour = (0, 0, 0, 1)
    background: Colour = (1, 1, 1, 1)
    fill: Colour | None = None  # WebKit's, which outranks the colour


def without_comments(css: str) -> str:
    return _COMMENT.sub(" ", css) if "/*" in css else css


@lru_cache(maxsize=4096)
def style_of(declarations: str) -> Style:
    effects: tuple[list[Any], list[Any]] = [], []
    names: list[str] = []
    for declaration in _DECLARATION.findall(without_comments(declarations)):
        name = declaration.partition(":")[0].strip()
        names += name, declaration.replace(" ", "").strip()
        if _ORDINARY_LENGTH.fullmatch(declaration):
            effects[False].append((name, False))
        elif name in _FOLLOWED or "\\" in name:
            is_important, found = _effects(declaration[:_MAX_DECLARATION])
            effects[is_important].extend(found)
    return Style(
        tuple(effects[False]),
        tuple(effects[True]),
        tuple([name[:_MAX_NAME] for name in names if name]),
    )


@lru_cache(maxsize=4096)
def inside(outer: Look, effects: Effects) -> Look:
    """Of several values for one aspect, the last counts."""
    own = dict(effects)
    colour, fill = own.get("colour") or outer.colour, own.get("fill") or outer.fill
    ink = fill or colour
    background = outer.background
    for layer in (own.get("background-color"), own.get("background-image")):
        if layer:
            background = _over(colour if layer == "currentcolor" else layer, background)
    pixels, is_relative = own.get("size", (1, True))
    pixels *= outer.pixels if is_relative else 1
    opacity = outer.opacity * own.get("opacity", 1)
    is_removed = outer.is_removed or _removes(own)
    is_invisible = outer.is_invisible if own.get("invisible") is None else own["invisible"]
    contrast = _difference(ink, background) * ink[3] * opacity
    is_legible = pixels >= _SMALLEST_LEGIBLE_PIXELS and contrast >= _FAINTEST_LEGIBLE
    is_visible = is_legible and not (is_removed or is_invisible)
    return Look(is_visible, is_removed, is_invisible, pixels, opacity, colour, background, fill)


def _removes(own: dict[str, Any]) -> bool:
    is_shrunk = own.get("overflow") and any(map(own.get, (*_HEIGHTS, *_WIDTHS)))
    return bool(is_shrunk) or any(map(own.get, (*_HIDING_VALUES, *_OFFSETS)))


def _over(top: Colour, under: Colour) -> Colour:
    red, green, blue = (top[n] * top[3] + under[n] * (1 - top[3]) for n in range(3))
    return red, green, blue, 1


def _difference(a: Colour, b: Colour) -> float:
    """Weighted as the eye sees brightness."""
    return 0.3 * abs(a[0] - b[0]) + 0.59 * abs(a[1] - b[1]) + 0.11 * abs(a[2] - b[2])


@lru_cache(maxsize=8192)
def _effects(declaration: str) -> tuple[bool, Effects]:
    """Whether it is `!important`, and what it does. One that is not valid does nothing."""
    check_cpu_time()
    parsed = tinycss2.parse_one_declaration(declaration)
    if parsed.type != "declaration":
        return False, ()
    values = [value for value in parsed.value if value.type != "whitespace"]
    return parsed.important, tuple(_aspects(parsed.lower_name, values)) if values else ()


def _aspects(name: str, values: list[Any]) -> Iterator[tuple[str, Any]]:
    text = tinycss2.serialize(values)
    if name in _HIDING_VALUES:
        yield name, bool(_HIDING_VALUES[name].match(text))
    elif name.startswith("background"):
        yield from _background(name, values)
    elif name.endswith("color"):
        colour = (0, 0, 0, 1) if text == "initial" else _colour(values[0])
        if colour or text in _FROM_THE_PARENT:
            yield "colour" if name == "color" else "fill", colour
    elif name == "visibility":
        yield "invisible", None if text in _FROM_THE_PARENT else text in ("hidden", "collapse")
    elif name.startswith("overflow"):
        yield "overflow", text != "visible"
    elif length := _length(values, needs_unit=name == "font"):
        amount, is_relative = length
        pixels = amount * (16 if is_relative else 1)
        if name == "opacity":
            yield name, min(max(amount, 0), 1)
        elif name.startswith("font"):
            yield from [("size", length)] * (amount >= 0)
        elif name in _OFFSETS:
            is_far = pixels < -_OFF_THE_PAGE_PIXELS or pixels > 10 * _OFF_THE_PAGE_PIXELS
            yield name, is_far or (is_relative and amount <= -1 and "%" in text)
        elif name != "line-height" or not amount:
            yield name, pixels < (_SMALLEST_LEGIBLE_PIXELS if "%" not in text else 0.01)
    elif name.startswith("font"):
        yield "size", (1, True) if text in (*_FROM_THE_PARENT, "smaller", "larger") else (16, False)
    elif name in (*_HEIGHTS, *_WIDTHS):
        yield name, False


def _background(name: str, values: list[Any]) -> Iterator[tuple[str, Any]]:
    """A picture counts for nothing, as mail programs often leave it out."""
    if name != "background-color":
        gradients = (v.arguments for v in values if "gradient" in getattr(v, "lower_name", ""))
        yield "background-image", next(filter(None, map(_colour, next(gradients, ()))), None)
    if name != "background-image":
        is_current = tinycss2.serialize(values) == "currentcolor"
        colour = next(filter(None, map(_colour, values)), _TRANSPARENT)
        yield "background-color", "currentcolor" if is_current else colour


def _colour(value: Any) -> Colour | None:
    try:
        parsed = parse_color(value)
    except ValueError, ArithmeticError:
        return None
    if parsed is None or isinstance(parsed, str):
        return None
    if parsed.space in ("lab", "lch", "oklab", "oklch"):
        channels = [(parsed.coordinates[0] or 0) / (1 if "ok" in parsed.space else 100)] * 3
    else:
        channels = (parsed.to("srgb") if parsed.space in ("hsl", "hwb") else parsed).coordinates
    red, green, blue = (min(max(channel or 0, 0), 1) for channel in channels)
    return red, green, blue, parsed.alpha


def _length(values: list[Any], needs_unit: bool) -> tuple[float, bool] | None:
    """The first, in pixels or else as a share. `calc()` and its like are taken for their first."""
    for value in values:
        if value.type == "function":
            return _length(value.arguments, needs_unit)
        if value.type in ("dimension", "percentage", "number") and math.isfinite(value.value):
            unit = "%" if value.type == "percentage" else getattr(value, "lower_unit", "")
            if unit in _FONT_SIZES_PER:
                return value.value * _FONT_SIZES_PER[unit], True
            if unit or not (needs_unit and value.value):
                return value.value * _PIXELS_PER.get(unit, 8 if unit[:1] == "v" else 1), False
    return None
