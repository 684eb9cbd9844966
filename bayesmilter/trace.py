"""What the history needs of a message, taken while the filter has it in hand. No I/O."""

import time
from typing import NamedTuple

from bayesmilter.bayes.method import Clues
from bayesmilter.delivery import Trace
from bayesmilter.message import mime
from bayesmilter.message.fields import header_text, shown
from bayesmilter.message.gtube import is_gtube
from bayesmilter.message.headers import header_of
from bayesmilter.message.identity import identify
from bayesmilter.message.packed_tokens import pack_tokens
from bayesmilter.message.tokens import Tokens, tokens_of
from bayesmilter.origin import Origin

_MOST_WORDS = 20


class Reading(NamedTuple):
    """What the filter made of a message."""

    mail: mime.Mail
    hindrance: str  # "untrained" or "unscanned", and then there is no more
    tokens: Tokens | None = None
    clues: Clues = Clues([], [])
    prior: float = 0.0


def trace_of(origin: Origin, reading: Reading | None = None) -> Trace:
    """Of a message that was not read, only the header is looked at."""
    mail = reading.mail if reading else mime.parse(header_of(origin.delivery.raw))
    name, address = origin.authors[0] if origin.authors else ("", "")
    envelope_sender = shown(origin.delivery.sender.decode(errors="replace"))
    heading = (
        time.time(),
        shown(origin.hop.client),
        envelope_sender,
        shown(address) or envelope_sender,
        shown(header_text(name)),
        origin.source,
        shown(header_text(mime.first(mail.headers, "subject"))),
    )
    if reading is None or is_gtube(mail):
        return Trace(*heading)
    tokens = reading.tokens or tokens_of([mail], [origin.route_tokens])[0]
    indexes, weights = reading.clues
    hashes = map(tokens.hashes.data.__getitem__, indexes)
    words = list(zip(map(shown, tokens.labels(indexes)), weights, hashes, strict=True))
    if len(words) > _MOST_WORDS:
        words = sorted(words, key=lambda word: -abs(word[1]))[:_MOST_WORDS]
    # With these two it can be taught, and a vote on it can be matched, without its body.
    lesson = identify(mail), pack_tokens(*tokens.as_learned())
    return Trace(*heading, reading.prior + sum(weights), reading.prior, words, *lesson)
