"""Signed mail from a recipient's correspondents, and a site that has many of those."""

import os
import time
from base64 import b64encode

from bayesmilter.message.headers import Header
from bayesmilter.people.sent import sent_of
from bench import common
from tests import senders

PEOPLE, CORRESPONDENTS = 10_000, 200


def address(number):
    return f"kim@partner{number % CORRESPONDENTS}.example"


def signed(number, raw):
    """From one of the recipient's correspondents, so that every message needs its proof."""
    result = (
        f"dkim=pass header.d={address(number)[4:]} header.b={b64encode(os.urandom(6)).decode()}"
    )
    top = senders.results(result) + senders.received(senders.HOME) + f"From: {address(number)}\r\n"
    return top.encode() + common.on_the_wire(raw).replace(b"\nFrom:", b"\nX-Old-From:", 1)


def populate(site):
    letters = [senders.letter(address(number)) for number in range(CORRESPONDENTS)]
    written = [sent_of(Header(raw), int(time.time()))._replace(answers=[]) for raw in letters]
    site.learner.people.note_sent((senders.ANNA, sent) for sent in written)
    [record] = (stored for key, stored in site.records().items() if key[:1] == b"p")
    for _ in range(PEOPLE // 100):
        site.store.put_people({b"p" + os.urandom(8): (b"", record) for _ in range(100)})
