"""What the filter says of a message for one recipient, and the header fields that state it."""

import math
from typing import NamedTuple
from urllib.parse import quote

from bayesmilter.message.headers import Fields

KINDS = ("spam", "ham", "unsure", "untrained", "unscanned")
EXEMPT = "exempt"  # not judged at all, and so not marked

# The verdict that each of these reasons gives, whatever the words say.
_BY_REASON = {
    **dict.fromkeys(("allowed", "correspondent", "reply", "bounce", "rescued"), "ham"),
    **dict.fromkeys(("blocked", "junked"), "spam"),
    "disputed": "unsure",
}
MAX_HEADER_WORDS = 20


class Verdict(NamedTuple):
    kind: str
    score: float  # the natural logarithm of the odds of spam, by the words alone
    required: float
    prior: float = 0.0
    words: tuple[tuple[str, float], ...] = ()  # only when asked for
    action: str = "header"  # or "folder" or "reject"
    address: bytes = b""  # for "folder", where to deliver
    reason: str = "words"
    handoff: str = ""  # the encrypted `Scan`, for the LMTP proxy

    @classmethod
    def without_words(cls, kind: str, required: float) -> Verdict:
        """For `untrained` and `unscanned`."""
        return cls(kind, 0.0, required, reason=kind)

    def requiring(self, required: float) -> Verdict:
        if required == self.required:
            return self
        kind = kind_for(self.score, required) if self.reason == "words" else self.kind
        return self._replace(kind=kind, required=required)

    def overruled(self, reason: str) -> Verdict:
        return self._replace(kind=_BY_REASON[reason], reason=reason)

    def undecided(self) -> Verdict:
        """Not spam, and with no sign that the words said so."""
        if not self.is_spam:
            return self
        return Verdict("unsure", self.required - 0.1, self.required)

    @property
    def is_spam(self) -> bool:
        return self.kind == "spam"

    @property
    def probability(self) -> float:
        return (1 + math.tanh(self.score / 2)) / 2

    @property
    def shown_score(self) -> str:
        """To one decimal. Clients compare it with `required`, so it must be on the right side."""
        required = round(self.required, 1)
        if self.is_spam:
            return f"{self.score if self.score > self.required else required + 0.1:z.1f}"
        return f"{min(self.score, required - 0.1):z.1f}"

    @property
    def quoted_words(self) -> list[str]:
        """A sender wrote these, so they are reduced to characters that mean nothing to a parser."""
        return [
            f"{quote(word, ':@', errors='replace')}={weight:+.1f}" for word, weight in self.words
        ]

    def header_fields(self, name: str) -> Fields:
        if self.kind == EXEMPT:
            return []
        answer = "Yes" if self.is_spam else "No"
        status = (
            f"{answer}, score={self.shown_score} required={self.required:.1f} "
            f"verdict={self.kind} probability={self.probability:.4f} reason={self.reason}"
        )
        fields = [(name, answer), (f"{name}-Flag", "YES"), (f"{name}-Status", status)]
        if not self.is_spam:
            del fields[1]
        if self.words:
            fields.append((f"{name}-Words", ",\n\t".join(self.quoted_words[:MAX_HEADER_WORDS])))
        if self.handoff:
            fields.append((f"{name}-Handoff", self.handoff))
        return fields


def kind_for(score: float, required: float) -> str:
    if score > required:
        return "spam"
    return "ham" if score < 0 else "unsure"
