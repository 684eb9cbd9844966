"""How much mail was judged, junked, rescued and missed. A correction counts on the mail's day."""

from collections import Counter, defaultdict
from datetime import date, timedelta

from bayesmilter.history.entry import SITE_SHEET
from bayesmilter.history.search import History

SITE_DAYS = 400  # for which the site's totals are kept. They name nobody.

Tally = Counter[str]  # by the names in `TOTALS`


def by_day(history: History, first: date) -> dict[date, Tally]:
    """Every day from that one to today."""
    today = date.today()
    first = max(first, today - timedelta(SITE_DAYS))
    days = {first + timedelta(n): Tally() for n in range((today - first).days + 1)}
    for name, count in history.store.counters(SITE_SHEET).items():
        kind, ordinal = name.split()
        if (day := date.fromordinal(int(ordinal))) in days:
            days[day][kind] += count
    return days


def first_personal_day(history: History, first: date) -> date:
    """People's totals are kept only as long as their entries."""
    return max(first, date.today() - timedelta(history.settings.days))


def by_person(history: History, first: date) -> dict[str, Tally]:
    """Those with the most corrections first, and then those with the most mail."""
    people: dict[str, Tally] = defaultdict(Tally)
    for day in range(first_personal_day(history, first).toordinal(), date.today().toordinal() + 1):
        for name, count in history.store.counters(day).items():
            kind, _, person = name.partition(" ")
            if count:
                people[person][kind] += count

    def rank(person: str) -> tuple[int, int, str]:
        tally = people[person]
        return -tally["rescued"] - tally["missed"], -tally["judged"], person

    return {person: people[person] for person in sorted(people, key=rank)}


def together(days: dict[date, Tally]) -> Tally:
    return sum(days.values(), Tally())


def error_rates(tally: Tally) -> tuple[float, float]:
    """The shares of ham junked and of spam missed, as far as people have corrected them."""
    spam = tally["junked"] - tally["rescued"] + tally["missed"]
    ham = tally["judged"] - spam
    return (
        tally["rescued"] / max(ham, tally["rescued"], 1),
        tally["missed"] / max(spam, tally["missed"], 1),
    )
