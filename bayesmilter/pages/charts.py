"""Charts as inline SVG. Their colours come from the style sheet, so they follow dark mode."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from markupsafe import Markup

from bayesmilter.pages.templates import macros

Points = Sequence[tuple[float, float]]

_WIDTH, _HEIGHT = 440, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 424, 10, 206
_MOST_BAR_LABELS = 7
_BAR_SHARE = 0.68


class Axis(NamedTuple):
    title: str
    ticks: Sequence[float]  # the first and last are its ends
    scale: Callable[[float], float] = float

    def place(self, value: float, start: int, end: int) -> float:
        low, high = self.ticks[0], self.ticks[-1]
        along = self.scale(min(max(value, low), high)) - self.scale(low)
        return round(start + (end - start) * along / (self.scale(high) - self.scale(low)), 1)


def even_ticks(low: float, high: float, most: int = 8, least_power: int = -1) -> list[float]:
    """Round values that cover the range."""
    steps = (digit * 10.0**power for power in range(least_power, 12) for digit in (1, 2, 5))
    step = next(step for step in steps if (high - low) / step <= most)
    return [
        round(n * step, 1)
        for n in range(int(low // step), max(math.ceil(high / step), int(low // step) + 1) + 1)
    ]


def line_chart(
    title: str, x: Axis, y: Axis, lines: dict[str, Points], marker: float | None = None
) -> Markup:
    """`marker` is a value of x at which to draw a dashed line."""

    def placed(points: Points) -> str:
        pairs = (f"{x.place(a, _LEFT, _RIGHT)},{y.place(b, _BOTTOM, _TOP)}" for a, b in points)
        return " ".join(dict.fromkeys(pairs))

    return _chart(
        title,
        y,
        {name: f"series-{number % 6}" for number, name in enumerate(lines)},
        x_title=x.title,
        x_ticks=[(x.place(tick, _LEFT, _RIGHT), _short(tick)) for tick in x.ticks],
        lines={name: placed(points) for name, points in lines.items()},
        marker=None if marker is None else x.place(marker, _LEFT, _RIGHT),
    )


def bar_chart(
    title: str, labels: Sequence[str], stacks: dict[str, Sequence[int]], kinds: Sequence[str]
) -> Markup:
    """A stacked bar for each label. `kinds` has the colour's class for each of the stacks."""
    tallest = max(map(sum, zip(*stacks.values(), strict=True)))
    y = Axis("", even_ticks(0, tallest, most=5, least_power=0))
    step = (_RIGHT - _LEFT) / len(labels)
    bars, ticks = [], []
    for number, label in enumerate(labels):
        middle, below = _LEFT + step * (number + 0.5), 0
        if not (len(labels) - 1 - number) % math.ceil(len(labels) / _MOST_BAR_LABELS):
            ticks.append((round(middle, 1), label))
        for name, values in stacks.items():
            foot, top = (y.place(at, _BOTTOM, _TOP) for at in (below, below + values[number]))
            box = middle - step * _BAR_SHARE / 2, top, step * _BAR_SHARE, foot - top
            bars.append((name, f"{label}: {values[number]:,} {name}", [round(n, 1) for n in box]))
            below += values[number]
    return _chart(title, y, dict(zip(stacks, kinds, strict=True)), x_ticks=ticks, bars=bars)


def _chart(title: str, y: Axis, series: dict[str, str], **marks: object) -> Markup:
    height = _HEIGHT if "x_title" in marks else _BOTTOM + 24
    y_ticks = [(y.place(tick, _BOTTOM, _TOP), _short(tick)) for tick in y.ticks]
    frame = _WIDTH, height, _LEFT, _RIGHT, _TOP, _BOTTOM
    return Markup(macros().chart(title, frame, series, y.title, y_ticks, **marks))


def _short(number: float) -> str:
    return f"{number / 1000:g}k" if abs(number) >= 10_000 else f"{number:g}"
