"""Is it healthy, and how is it doing? It calls healthy only what the daemon and it have tried."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

from flask import Blueprint, render_template, request
from markupsafe import Markup

from bayesmilter.console.state import state
from bayesmilter.errors import BayesmilterError
from bayesmilter.history import totals
from bayesmilter.history.totals import Tally
from bayesmilter.model.head import Head
from bayesmilter.model.reading import check_not_evicted
from bayesmilter.pages.charts import bar_chart

pages = Blueprint("overview", __name__)

_SPANS = (7, 30, 90)
_MANY_RESCUES, _MUCH_HAM_JUNKED = 4, 0.005  # as in the shipped alert


@pages.get("/")
def overview() -> str:
    site, report = state().site, state().daemon_report()
    span = request.args.get("days", type=int)
    span = span if span in _SPANS else _SPANS[0]
    problems = list(_daemons_problems(report))
    head: Head | None = None
    days: dict[date, Tally] = {}
    try:
        _, head = site.writer.head()
        check_not_evicted(site.store, head)
        if site.settings.history:
            days = totals.by_day(site.history, date.today() - timedelta(span - 1))
    except BayesmilterError as error:
        problems.append(str(error))
    whole = totals.together(days)
    warnings = [*(site.warnings(head) if head else ()), *(report or {}).get("risks", ())]
    return render_template(
        "overview.html",
        problems=list(dict.fromkeys(problems)),
        warnings=[each for each in (*warnings, *_advice(whole)) if each not in problems],
        head=head,
        report=report,
        settings=site.settings,
        store=site.store.name,
        spans=_SPANS,
        span=span,
        days=days,
        whole=whole,
        rates=totals.error_rates(whole),
        charts=_charts(days) if days else [],
    )


def _daemons_problems(report: dict[str, Any] | None) -> Iterator[str]:
    if report is None:
        yield "the daemon's trainer does not answer; run `bayesmilter doctor`"
        return
    yield from report["problems"]
    for table in report["imap"]:
        yield from (f"IMAP: {problem}" for problem in table["problems"])


def _advice(whole: Tally) -> Iterator[str]:
    if whole["unscanned"]:
        yield f"{whole['unscanned']:,} passed unjudged, while it was untrained or had a fault"
    junked_ham, _ = totals.error_rates(whole)
    if whole["rescued"] >= _MANY_RESCUES and junked_ham > _MUCH_HAM_JUNKED:
        yield (
            f"people rescued {junked_ham:.1%} of their ham from Junk; teach more ham with "
            "`bayesmilter learn --ham`, or raise [scoring] odds"
        )


def _charts(days: dict[date, Tally]) -> list[Markup]:
    labels = [f"{day:%a}" if len(days) <= 7 else f"{day:%-d %b}" for day in days]

    def each_day(kind: str, *less: str) -> list[int]:
        return [tally[kind] - sum(map(tally.__getitem__, less)) for tally in days.values()]

    verdicts = {
        "ham": each_day("judged", "junked", "unsure"),
        "unsure": each_day("unsure"),
        "junked": each_day("junked"),
        "unjudged": each_day("unscanned"),
    }
    corrections = {"rescued from Junk": each_day("rescued"), "missed spam": each_day("missed")}
    return [
        bar_chart("Mail by verdict", labels, {**verdicts}, ("ham", "unsure", "spam", "plain")),
        bar_chart("Corrections by people", labels, {**corrections}, ("ham", "spam")),
    ]
