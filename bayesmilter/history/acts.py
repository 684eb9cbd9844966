"""Keep each entry's act, and so the totals of rescues and misses, in step with the votes.

An act is copied from the votes that stand, so following them twice changes nothing, and an undo
takes a correction out of the totals again.
"""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from bayesmilter.delivery import Delivery
from bayesmilter.errors import BayesmilterError
from bayesmilter.history.entry import Act, Entry, entry_of, new_id, replace_entry, row_of
from bayesmilter.history.search import History
from bayesmilter.learner import Voted
from bayesmilter.lesson import Basis, Lesson, Vote
from bayesmilter.logs import describe_fault
from bayesmilter.message.headers import stamped_status
from bayesmilter.origin import Origin
from bayesmilter.people.facts import DAY
from bayesmilter.settings import Settings
from bayesmilter.trace import trace_of
from bayesmilter.verdict import Verdict

log = logging.getLogger(__name__)


def follow_votes(history: History, settings: Settings, voted: Sequence[Voted]) -> None:
    """A `Learner`'s follower. A fault in the history must not fail a vote that is stored."""
    try:
        copies = history.deliveries_of([each.offered.identity for each in voted])
        for offered, voter, standing in {(v.offered.identity, v.person): v for v in voted}.values():
            names = set(history.directory().person(voter).all_names) if voter else set()
            is_known = False
            for id_, entry in copies.get(offered.identity, ()):
                own = history.directory().person(entry.person).all_names
                if not voter or names.intersection(own):
                    is_known = True
                    _amend(history, id_, entry, _act(standing, own))
            if voter and not is_known and (act := _act(standing, tuple(names))):
                _add_from_header(history, settings, offered, voter, act)
    except Exception as error:
        cause = error if isinstance(error, BayesmilterError) else describe_fault(error)
        log.warning("votes are stored, but the history does not show them: %s", cause)


def _act(standing: Sequence[Vote], names: Sequence[str]) -> Act | None:
    """What the person said comes first, then what the site said, then what was only inferred."""
    counted = [
        v for v in standing if v.person in names or (not v.person and v.basis is Basis.STATED)
    ]
    if not counted:
        return None
    vote = max(counted, key=lambda v: (v.basis is not Basis.INFERRED, bool(v.person)))
    assert vote.label is not None
    return Act(vote.label, vote.basis, vote.source, vote.time, not vote.person)


def _amend(history: History, id_: int, entry: Entry | None, act: Act | None) -> None:
    while entry and entry.act != act:
        if replace_entry(history.store, id_, entry, replace(entry, act=act)):
            return
        previous, entry = entry, history.entry(id_)
        if entry == previous:  # a later release wrote it, with more in it than we can see
            return


def _add_from_header(
    history: History, settings: Settings, offered: Lesson, voter: str, act: Act
) -> None:
    """So that a correction counts, though its delivery is too old or is under an unknown alias."""
    if act.basis is not Basis.STATED or not (status := stamped_status(offered.header)):
        return
    trace = trace_of(Origin(Delivery(offered.header), settings))
    person = history.directory().person(voter)
    entry = entry_of(
        trace._replace(time=act.time, identity=offered.identity),
        Verdict(status.verdict, status.score, status.required, reason=status.reason),
        to=voter,
        person=person.names[0],
        outcome="junked" if status.verdict == "spam" else "delivered",
    )
    entry.act = act
    if entry.correction:
        row = row_of(entry, new_id(act.time, entry.person), person.names)
        history.store.add("entries", [row], (history.settings.days + 1) * DAY)
