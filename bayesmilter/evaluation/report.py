"""An evaluation as plain text, or as one HTML page that needs no other file."""

import math
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from bayesmilter.errors import printable
from bayesmilter.evaluation import figures
from bayesmilter.evaluation.figures import Figures
from bayesmilter.evaluation.replay import Result
from bayesmilter.evaluation.simulated_site import WHAT_IS_SIMULATED
from bayesmilter.evaluation.site_replay import MISTAKES, Tally
from bayesmilter.lesson import HAM, LABEL_NAMES, SPAM
from bayesmilter.pages import templates
from bayesmilter.pages.charts import Axis, Points, even_ticks, line_chart
from bayesmilter.pages.tables import Table, text_table

_LOG_TICKS = (0.01, 0.1, 1, 10, 100)

_Section = tuple[str, Sequence[Markup], Sequence[Table]]  # a heading, charts and tables


class Run(NamedTuple):
    name: str
    results: list[Result]  # all of them
    counted: list[Result]  # without the warm-up
    figures: Figures


def as_text(title: str, runs: Sequence[Run]) -> str:
    tables = [_summary(runs), *(_details(runs[0].figures) if len(runs) == 1 else [])]
    return "\n\n".join([printable(title), *map(text_table, tables)])


def as_html(title: str, runs: Sequence[Run], required: float) -> str:
    roc = line_chart(
        "ROC curve",
        Axis("ham junked, %", _LOG_TICKS, math.log),
        Axis("spam missed, %", _LOG_TICKS, math.log),
        {run.name: _roc(run.counted) for run in runs},
    )
    sections: list[_Section] = [("", [roc], [_summary(runs)])]
    for run in runs:
        charts = _histogram(run.counted, required), _learning_curve(run.results)
        sections.append((run.name, charts, _details(run.figures)))
    return _page(title, sections)


def _page(title: str, sections: list[_Section], note: str = "") -> str:
    template = templates.environment().get_template("evaluation.html")
    return template.render(
        style=templates.style(), title=printable(title), sections=sections, note=note
    )


def site_as_text(title: str, tallies: dict[str, Tally]) -> str:
    table = text_table(_site_table(tallies))
    return "\n\n".join([printable(title), table, textwrap.fill(WHAT_IS_SIMULATED, 90)])


def site_as_html(title: str, tallies: dict[str, Tally]) -> str:
    return _page(title, [("", [], [_site_table(tallies)])], WHAT_IS_SIMULATED)


def _site_table(tallies: dict[str, Tally]) -> Table:
    chances = next(iter(tallies.values())).chances
    rows: Table = [
        [name, str(chances[name]), *(str(tally.mistakes[name]) for tally in tallies.values())]
        for name in MISTAKES
    ]
    return [["", "of", *tallies], *rows]


def _summary(runs: Sequence[Run]) -> Table:
    headlines = [run.figures.headline() for run in runs]
    rows: Table = [[name, *(headline[name] for headline in headlines)] for name in headlines[0]]
    return [["with 95% intervals", *(run.name for run in runs)], *rows]


def _details(measured: Figures) -> list[Table]:
    odds: Table = [
        [f"{at:g}", f"{junked:.2f}%", f"{missed:.2f}%"] for at, junked, missed in measured.by_odds
    ]
    worst: Table = [
        [
            f"{LABEL_NAMES[result.label]} judged {result.verdict}",
            f"{result.score:.1f}",
            printable(result.name),
        ]
        for result in measured.worst_ham + measured.worst_spam
    ]
    tables = [
        [["odds", "ham junked", "spam missed"], *odds],
        [["worst mistakes", "score", "message"], *worst],
    ]
    return [table for table in tables if len(table) > 1]


def _roc(results: Sequence[Result]) -> Points:
    ham, spam = figures.scores(results, HAM), figures.scores(results, SPAM)
    thresholds = np.unique(np.concatenate([ham, spam]))
    junked = 100 - 100 * ham.searchsorted(thresholds, "right") / len(ham)
    missed = 100 * spam.searchsorted(thresholds, "right") / len(spam)
    return list(zip(junked.tolist(), missed.tolist(), strict=True))


def _histogram(results: Sequence[Result], required: float) -> Markup:
    ticks = even_ticks(min(r.score for r in results), max(r.score for r in results))
    edges = np.linspace(ticks[0], ticks[-1], 61)
    lines: dict[str, Points] = {}
    for label, name in enumerate(LABEL_NAMES):
        heights = np.histogram(figures.scores(results, label), edges)[0]
        lines[name] = list(
            zip(edges.repeat(2)[1:-1].tolist(), heights.repeat(2).tolist(), strict=True)
        )
    tallest = max(height for points in lines.values() for _, height in points)
    title = "Scores (spam lies right of the dashed line)"
    return line_chart(
        title, Axis("score", ticks), Axis("messages", even_ticks(0, tallest)), lines, required
    )


def _learning_curve(results: Sequence[Result]) -> Markup:
    rates = figures.over_time(results, stretches=20)
    lines: dict[str, Points] = {
        "ham junked": [(rate.at, rate.ham_junked) for rate in rates],
        "spam missed": [(rate.at, rate.spam_missed) for rate in rates],
    }
    highest = max(value for points in lines.values() for _, value in points)
    x = Axis("messages replayed", even_ticks(0, len(results)))
    return line_chart("Learning curve", x, Axis("% in each stretch", even_ticks(0, highest)), lines)
