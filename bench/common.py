"""Corpora, tables and command lines for the benchmarks."""

import argparse
import os
import random
import re
from datetime import datetime
from pathlib import Path

from bayesmilter.evaluation import corpus
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.message.headers import header_of

PADDING_WORDS = 150
LONG_AGO = datetime(2026, 6, 1)


def parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("indexes", nargs="+", type=Path, metavar="INDEX", help="as for `evaluate`")
    return parser


def load(index):
    return [example._replace(raw=example.read()) for example in corpus.from_index(index)]


def name_of(index):
    return index.absolute().parent.name


def split(examples):
    """Two thirds to train on, and the rest."""
    cut = len(examples) * 2 // 3
    return examples[:cut], examples[cut:]


def having(label, examples):
    return [example for example in examples if example.label == label]


def teach(site, examples):
    """All the spam and then all the ham, as an administrator would."""
    for label in (SPAM, HAM):
        site.learn(label, *(each.raw for each in having(label, examples)))


def body_of(raw):
    return raw[len(header_of(raw)) :]


def padded(examples, words=PADDING_WORDS):
    """Each spam that is neither multipart nor base64, with the start of some ham appended."""
    chance = random.Random(0)
    ham = having(HAM, examples)
    return [
        spam._replace(
            raw=b"%s\n%s\n" % (spam.raw, b" ".join(body_of(chance.choice(ham).raw).split()[:words]))
        )
        for spam in having(SPAM, examples)
        if not any(mark in header_of(spam.raw).lower() for mark in (b"multipart", b"base64"))
    ]


def stretched(examples, count):
    """Exactly `count` messages. A short corpus is repeated, with new Message-IDs."""
    rounds = (divmod(number, len(examples)) for number in range(count))
    return [with_id(examples[at], f"{turn}.{at}") if turn else examples[at] for turn, at in rounds]


def with_id(example, identifier):
    raw = re.sub(rb"\AFrom [^\n]*\n", b"", example.raw)
    raw = re.sub(rb"(?im)^message-id:", b"X-Old-Id:", raw, count=1)
    return example._replace(raw=b"Message-ID: <%s@bench.example>\n%s" % (identifier.encode(), raw))


def on_the_wire(raw):
    """As a mail server would send a stored message."""
    raw = re.sub(rb"\AFrom [^\n]*\n", b"", raw).replace(b"\r\n", b"\n")
    return raw.removesuffix(b"\n").replace(b"\n", b"\r\n") + b"\r\n"


def in_an_mbox(raw):
    separator = b"From kim@sender.example Sat Jan  2 10:00:00 2027\n"
    return separator + on_the_wire(raw).replace(b"\nFrom ", b"\n>From ") + b"\n"


def percent(flags):
    flags = list(flags)
    return 100 * sum(flags) / max(len(flags), 1)


def cores():
    return len(os.sched_getaffinity(0))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")
