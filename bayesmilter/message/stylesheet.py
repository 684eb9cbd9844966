"""A page's style rules, and which of them an element meets. Input is in lower case.

An element is a set of features: its name, `.class`, `#id` and `[attribute`. A selector asks for
some of the element and some of its ancestors. Whatever else it asks, such as a place among
siblings, is taken to hold. That costs one step for a rule, where true matching has no bound.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import cssselect

from bayesmilter.message.budget import Budget
from bayesmilter.message.cpu_limit import check_cpu_time
from bayesmilter.message.styles import Effects, Style, style_of, without_comments

Features = frozenset[str]

_MAX_SELECTOR_LIST = 1000
_MAX_RULE = 2000

_PIECE = re.compile(r"([^{};]*+)(?:\{([^{}]*+)\}|([{};])|\Z)")
# The page is taken as it looks on a wide screen, in light mode.
_ELSEWHERE = re.compile(r"max-(?:device-)?width\s*:\s*\d{1,3}(?!\d)|print|dark|portrait|keyframes")
_NOT_AT_REST = frozenset(
    "hover focus focus-within active visited checked target empty before after".split()
)


class _Selector(NamedTuple):
    specificity: tuple[int, int, int]
    own: Features
    above: Features


class _Rule(NamedTuple):
    specificity: tuple[int, int, int]
    number: int
    own: Features
    above: Features
    style: Style


class Stylesheet:
    def __init__(self, css: str, budget: Budget) -> None:
        self.asked_of_ancestors: set[str] = set()
        self._by_feature: dict[str, list[_Rule]] = {}  # under one that it asks for, or "*"
        self._budget = budget
        css = css[: budget.css_bytes]
        budget.css_bytes -= len(css)
        for number, (selectors, declarations) in enumerate(_rules(css)):
            style = style_of(declarations[:_MAX_RULE])
            if not (style.normal or style.important):
                continue
            budget.selector_bytes -= len(selectors)
            if budget.selector_bytes < 0:
                break
            for specificity, own, above in _selectors(selectors[:_MAX_SELECTOR_LIST]):
                rule = _Rule(specificity, number, own, above, style)
                self._by_feature.setdefault(min(own, default="*"), []).append(rule)
                self.asked_of_ancestors |= above

    def may_style(self, own: tuple[str, ...]) -> bool:
        return not self._by_feature.keys().isdisjoint(own)

    def cascade(
        self, own: tuple[str, ...], above: Features, given: Effects, inline: Style
    ) -> Effects:
        """Weakest first. `given` is what the element has by its name and its attributes."""
        met: list[_Rule] = []
        if self._budget.cascade_steps > 0:
            for feature in self._by_feature.keys() & own:
                rules = self._by_feature[feature]
                self._budget.cascade_steps -= len(rules) * (1 + len(own) // 10)
                met += [rule for rule in rules if rule.above <= above and rule.own.issubset(own)]
        styles = [rule.style for rule in sorted(met, key=lambda rule: rule[:2])] + [inline]
        layers = [given, *(each.normal for each in styles), *(each.important for each in styles)]
        self._budget.cascade_steps -= sum(map(len, layers))
        return tuple({aspect: value for layer in layers for aspect, value in layer}.items())


def _rules(css: str) -> Iterator[tuple[str, str]]:
    """Each one's selectors and declarations."""
    is_skipped = [False]  # of each block that is open
    for start, declarations, mark in _PIECE.findall(without_comments(css)):
        check_cpu_time()
        start = start.replace("<!--", "").replace("-->", "").strip()
        if mark == "{":
            is_skipped.append(is_skipped[-1] or bool(_ELSEWHERE.search(start)))
        elif mark == "}" and len(is_skipped) > 1:
            is_skipped.pop()
        elif declarations and not (is_skipped[-1] or start.startswith("@")):
            yield start, declarations


@lru_cache(maxsize=4096)
def _selectors(selectors: str) -> list[_Selector]:
    try:
        parsed = [each for each in cssselect.parse(selectors) if not each.pseudo_element]
        found = [_Selector(each.specificity(), *_features(each.parsed_tree)) for each in parsed]
    except cssselect.SelectorError, RecursionError, ValueError:
        return []  # as in a browser, one bad selector spoils its list
    return found


def _features(node: Any) -> tuple[Features, Features]:
    """What the element must have, and what its ancestors must."""
    kind = type(node).__name__
    if kind == "Element":
        return frozenset([node.element] if node.element else []), frozenset()
    own, above = _features(node.selector)
    if kind == "CombinedSelector":
        is_ancestor = node.combinator in " >"
        return _features(node.subselector)[0], above | own if is_ancestor else above
    return own.union(_feature(kind, node)), above


def _feature(kind: str, node: Any) -> list[str]:
    if kind == "Class":
        return [f".{node.class_name}"]
    if kind == "Hash":
        return [f"#{node.id}"]
    if kind == "Attrib":
        is_class = node.attrib == "class" and node.operator in ("=", "~=")
        return [f".{node.value.value}" if is_class else f"[{node.attrib}"]
    if kind == "Pseudo" and node.ident in _NOT_AT_REST:
        return [f":{node.ident}"]  # which no element has
    return ["html"] if kind == "Pseudo" and node.ident == "root" else []
