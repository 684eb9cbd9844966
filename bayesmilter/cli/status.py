"""`status`."""

import json
from argparse import Namespace

from bayesmilter.cli.common import open_site
from bayesmilter.errors import printable
from bayesmilter.lesson import HAM, LABEL_NAMES, SPAM, Basis
from bayesmilter.model import notices
from bayesmilter.model.reading import check_not_evicted


def status(arguments: Namespace) -> None:
    with open_site(arguments) as site:
        model = site.copy.refresh()
        _, head = site.writer.head()
        check_not_evicted(site.store, head)
        warnings = [*site.warnings(head), *map(notices.held, head.bursts)]
        if site.copy.fitted_here:
            warnings.append(notices.DAMAGED_MODEL)
    min_messages = site.settings.scoring.min_messages
    described = {
        "store": site.store.name,
        "format": head.format,
        "method": head.settings.method,
        "words": head.settings.words,
        "trained": min(head.messages) >= min_messages,
        "spam_messages": head.messages[SPAM],
        "ham_messages": head.messages[HAM],
        "tokens": len(model.counts),
        "megabytes": round(head.size / 1e6, 2),
        "max_megabytes": head.settings.max_megabytes,
    }
    if arguments.json:
        dropped = {basis.name.lower(): head.dropped[basis] for basis in Basis}
        bursts = [
            {
                "user": person,
                "label": LABEL_NAMES[label],
                "votes": votes,
                "since": notices.iso_time(at),
            }
            for person, label, votes, at in head.bursts
        ]
        print(json.dumps(described | {"dropped": dropped, "bursts": bursts, "warnings": warnings}))
        return
    if any(head.dropped):
        described["dropped"] = notices.dropped(list(head.dropped))
    for key, value in described.items():
        shown = ("no", "yes")[value] if isinstance(value, bool) else value
        print(f"{key.replace('_', ' '):<15}{shown}")
    for warning in warnings:
        print(f"warning: {printable(warning, 2000)}")
