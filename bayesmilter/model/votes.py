"""How a message's votes change, and the site's label that follows from them. No I/O.

A person has one current vote on a message: their last. A few earlier ones are kept, so that undoing
an afternoon's mistakes brings back what the person had said before.
"""

from collections.abc import Container, Iterable
from dataclasses import replace

from bayesmilter.lesson import HAM, SPAM, Basis, Lesson, Vote

Votes = tuple[Vote, ...]

_KEPT_FOR_UNDO = 4  # of one person's votes on one message
# Past this many people, one more who agrees changes nothing, and would only make the lesson larger.
_MOST_IN_AGREEMENT = {Basis.INFERRED: 20, Basis.BULK: 1000, Basis.STATED: 1000}


def revoted(lesson: Lesson, votes: Votes) -> Lesson:
    """The lesson with these votes, and the label that they give."""
    if votes == lesson.votes:
        return lesson
    lesson = replace(lesson, votes=votes)
    lesson.label = site_label(lesson.current_votes)
    if all(vote.label is None for vote in votes):
        lesson.tokens = b""
    return lesson


def with_holds(lesson: Lesson, held: Container[tuple[bytes, str]]) -> Lesson:
    """The lesson with the current votes of these people held, and no others."""
    current = lesson.current_votes
    votes = (
        vote._replace(is_held=vote in current and (lesson.identity, vote.person) in held)
        for vote in lesson.votes
    )
    return revoted(lesson, tuple(votes))


def site_label(current_votes: Iterable[Vote]) -> int | None:
    """Only the weightiest kind of vote that the message has is counted, and held votes never are.

    If those disagree, the message is not spam. It is ham unless more say spam, and then it counts
    for neither, so that one person's rescue cannot turn many people's spam into a ham lesson.
    """
    counted = [vote for vote in current_votes if not vote.is_held]
    if len(counted) < 2:
        return counted[0].label if counted else None
    weightiest = max(map(_weight, counted))
    labels = [vote.label for vote in counted if _weight(vote) == weightiest]
    if HAM not in labels:
        return SPAM
    return HAM if labels.count(HAM) >= labels.count(SPAM) else None


def _weight(vote: Vote) -> int:
    """A person's word outweighs the site's bulk load, which holds whatever nobody had sorted."""
    return Basis.STATED if vote.basis is Basis.BULK and vote.person else vote.basis


def with_vote(votes: Votes, vote: Vote) -> Votes:
    """Returns `votes` itself if the vote adds nothing."""
    own = [each for each in votes if each.person == vote.person]
    if not own:
        agreeing = sum(each.label == vote.label and each.basis >= vote.basis for each in votes)
        return votes if agreeing >= _MOST_IN_AGREEMENT[vote.basis] else (*votes, vote)
    last = own[-1]
    if vote.basis is Basis.INFERRED or (last.label == vote.label and last.basis >= vote.basis):
        return votes
    others = [each for each in votes if each.person != vote.person]
    return (*others, *own[1 - _KEPT_FOR_UNDO :], vote)


def without(votes: Votes, retraction: Vote, since: int = 0) -> Votes:
    """Take back the person's votes from that time on. Returns `votes` itself if there are none.

    If that leaves them no vote, the retraction stays in its place. It stops the vote from being
    inferred again from mail that still lies where they put it.
    """
    person = retraction.person
    kept = [v for v in votes if v.person != person or v.label is None or v.time < since]
    if len(kept) == len(votes):
        return votes
    is_marked = person and not any(vote.person == person for vote in kept)
    return (*kept, retraction) if is_marked else tuple(kept)
