"""Model-written, model-labelled sample mail, generated from a seed."""

import random
import re

from bayesmilter.lesson import HAM, SPAM

COMMON = "the a to and of you your for is in this we it on with please today have be our".split()
WORDS = {
    SPAM: "prize winner cash claim offer pills cheap casino bonus urgent verify account bitcoin "
    "profit guaranteed discount loan lottery million click free exclusive deal reward".split(),
    HAM: "meeting agenda report draft review budget lunch patch server minutes schedule project "
    "thanks notes friday team office library garden concert train holiday chapter recipe".split(),
}
_OURS = re.compile(rb"X-Spam(?:-Flag|-Status)?: [^\r\n]*\r?\n")


def text(label, seed, length=40):
    chance = random.Random(f"{label} {seed}")
    return " ".join(chance.choice(chance.choice([COMMON, WORDS[label]])) for _ in range(length))


def compose(body, subject="Hello", headers="", sender="Kim <kim@sender.example>", message_id=None):
    identifier = f"Message-ID: <{message_id}@sender.example>\r\n" if message_id is not None else ""
    head = (
        f"From: {sender}\r\nTo: anna@example.org\r\nSubject: {subject}\r\n{identifier}{headers}\r\n"
    )
    return head.encode() + (body if isinstance(body, bytes) else body.encode()) + b"\r\n"


def message(label, seed, headers=""):
    subject = text(label, f"subject {seed}", 4)
    return compose(text(label, seed), subject, headers, message_id=f"{seed}.{label}")


def spam(seed="new", headers=""):
    return message(SPAM, seed, headers)


def ham(seed="new", headers=""):
    return message(HAM, seed, headers)


def disguised(label, seed, copy=0):
    """A message of this label that reads like the other, with words of its own besides."""
    chance = random.Random(seed)
    own = " ".join("".join(chance.choices("bcdfghklmnprst", k=7)) for _ in range(25))
    return compose(
        f"{own} {text(1 - label, seed)} copy {copy}",
        f"About {own[:7]}",
        message_id=f"{seed}.{copy}",
    )


def html(markup):
    return compose(markup, headers="Content-Type: text/html; charset=utf-8\r\n")


def without_our_headers(raw):
    return _OURS.sub(b"", raw)


def verdict_of(raw):
    [verdict] = re.findall(rb"X-Spam-Status: [^\n]* verdict=(\w+)", raw)
    return verdict.decode()


def score_of(raw):
    return float(re.search(rb"X-Spam-Status: \w+, score=(\S+)", raw)[1])
