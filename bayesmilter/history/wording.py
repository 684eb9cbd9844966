"""An entry and a tally in plain sentences, for the terminal and the console alike. No I/O."""

from bayesmilter.history.entry import Entry
from bayesmilter.history.totals import Tally, error_rates
from bayesmilter.lesson import LABEL_NAMES, SPAM, Basis
from bayesmilter.message.addresses import folded, split_address
from bayesmilter.message.authentication import Check

_REASONS = {
    "allowed": "The sender is on an allow list.",
    "blocked": "The sender is on a block list.",
    "junked": "{who} has junked this sender's mail twice or more.",
    "reply": "It answers a message that {who} sent.",
    "correspondent": "{who} has written to this sender, and the sender is proven.",
    "rescued": "{who} has rescued this sender's mail before, and the sender is proven.",
    "bounce": "It reports on a message that {who} sent.",
    "disputed": "Its words read as spam, but perhaps only because someone else junked this sender.",
    "gtube": "It holds GTUBE, the test string that is always spam.",
    "untrained": "The filter had not yet learned enough spam and ham to judge it.",
    "unscanned": "The filter could not judge it. The daemon's log says why.",
    "authenticated": "Its sender had logged in, so it was not judged.",
    "local": "It was made on the server, so it was not judged.",
    "network": "It came from an exempt network, so it was not judged.",
    "recipient": "{who} is exempt, so it was not judged for them.",
}
_BY_WORDS = {
    "spam": "Its words read as spam: they score {score:.1f}, and above {required:.1f} is spam.",
    "unsure": "Its words lean to spam, but they score {score:.1f}, and it takes {required:.1f}.",
    "ham": "Its words read as good mail: they score {score:.1f}, and above {required:.1f} is spam.",
}
_OUTCOMES = {
    "junked": "Junked",
    "delivered": "Delivered",
    "refused": "Refused",
    "failed": "Not taken by the next server",
}
PROOFS = {
    Check.UNCHECKED: "not checked by a verifier",
    Check.NONE: "no DKIM or SPF result for its domain",
    Check.PASSED: "passed DKIM, SPF or DMARC",
    Check.FAILED: "failed DKIM, SPF or DMARC",
}


def why(verdict: str, reason: str, score: float, required: float, person: str) -> str:
    by_words = _BY_WORDS.get(verdict, "") if reason == "words" else ""
    template = by_words or _REASONS.get(reason, "Its header gave no reason.")
    return template.format(who=person or "the recipient", score=score, required=required)


def reason(entry: Entry) -> str:
    sentence = why(entry.verdict, entry.reason, entry.score, entry.required, entry.person)
    if entry.verdict == "spam" and entry.outcome == "delivered":
        sentence += " It was not spam for every recipient, and they share one header."
    return sentence


def outcome(entry: Entry) -> str:
    return _OUTCOMES[entry.outcome]


def recipient(entry: Entry) -> str:
    """With the mailbox, if the address does not show it."""
    address = folded(entry.to)
    is_plain = entry.person in (address, split_address(address)[0])
    return (entry.to if is_plain else f"{entry.to} ({entry.person})") or "nobody named"


def later(entry: Entry) -> str:
    if not (act := entry.act):
        return ""
    label = LABEL_NAMES[act.label]
    if act.is_sites:
        return f"An administrator said that it is {label}."
    if act.basis is Basis.INFERRED:
        return f"{entry.person} read it, and left it {'in Junk' if act.label == SPAM else 'there'}."
    if act.source in ("move", "sieve"):
        return f"{entry.person} moved it {'into' if act.label == SPAM else 'out of'} Junk."
    return f"It was taught as {label} for {entry.person}."


def summary(tally: Tally) -> str:
    junked_ham, missed_spam = error_rates(tally)
    lines = [
        f"{tally['judged']:,} judged, of which {tally['junked']:,} junked.",
        f"{tally['rescued']:,} rescued from Junk: {junked_ham:.2%} of the ham.",
        f"{tally['missed']:,} missed, and junked by hand: {missed_spam:.1%} of the spam.",
    ]
    if tally["unscanned"]:
        lines.append(f"{tally['unscanned']:,} passed unjudged; `bayesmilter doctor` may say why.")
    return "\n".join(lines)
