"""Fuzz a parser with Hypothesis: `python -m bench.fuzz TARGET [--examples N]`.

Each target asserts what must hold for any input, and the tests run the same checks.
"""

import argparse
import contextlib
import io
import struct

from hypothesis import given, settings
from hypothesis import strategies as st

from bayesmilter.gateways import milter_wire, smtp_wire, spamd_wire
from bayesmilter.lesson import Lesson
from bayesmilter.message.tokens import tokenize
from bayesmilter.verdict import Verdict

SEEDS = [
    milter_wire.packet(b"O", struct.pack(">III", 6, 0x1FF, 0x1FFFFF)),
    *(milter_wire.packet(bytes([command]), b"X-Spam\0<a@b>\0") for command in b"DMRLBEAQ"),
    b"HEADERS SPAMC/1.5\r\nContent-length: 9\r\n\r\n",
    b"PROCESS SPAMC/1.5\r\nCompress: zlib\r\n\r\n",
    b'RCPT TO:<"a b"@c> NOTIFY=NEVER',
    b"Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: text/html; charset=utf-7\n\n",
    b"<p style='font-size:.1em;color:rgb(1,2,3)' class=a>&#x41;</p>",
    b"Subject: =?utf-8?b?w6k=?=a\nContent-Transfer-Encoding: base64\n",
    b"\r\n.\r\n",
    b"\n.",
    b"\r",
]


def smtp(data):
    wire = data + b"\r\n.\r\n"
    whole = smtp_wire.DataStream().feed(wire)
    stream = smtp_wire.DataStream()
    assert b"".join(stream.feed(bytes([byte])) for byte in wire if stream.surplus is None) == whole
    assert b"." not in whole.replace(b"\r", b"\n").split(b"\n")
    assert smtp_wire.with_recipient(data, smtp_wire.address_of(data)) == data


def milter(data):
    session = milter_wire.MilterSession("X-Spam")
    with contextlib.suppress(milter_wire.MilterError):
        for event in session.feed(data):
            if isinstance(event, milter_wire.Envelope):
                assert len(event.raw) <= 2 * len(data)
                assert all(session.header_edits(event, [("X-Spam", "No")]))
                assert all(session.redirection(each, b"a@b") for each in event.recipients)


def spamd(data):
    message = io.BytesIO()
    reader = spamd_wire.RequestReader(message)
    with contextlib.suppress(spamd_wire.SpamdError):
        request = reader.feed(data) or reader.feed(b"")
        reply = spamd_wire.scoring_reply(request, message, Verdict("spam", 5, 2), "X-Spam")
        assert reply.startswith(b"SPAMD/")


def message(data):
    [tokens] = tokenize([data])
    assert len(tokens.labels(list(range(len(tokens.hashes))))) == len(tokens.hashes)
    assert Lesson.of(data).tokens


TARGETS = {target.__name__: target for target in (smtp, milter, spamd, message)}


def create_input_strategy(max_fragment_count):
    """Return a strategy for up to `max_fragment_count` seeds and random bytes, concatenated."""
    fragments = st.binary(max_size=6) | st.sampled_from(SEEDS)
    return st.lists(fragments, max_size=max_fragment_count).map(b"".join)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--examples", type=int, default=100_000, metavar="N")
    arguments = parser.parse_args()

    @settings(max_examples=arguments.examples, deadline=None)
    @given(create_input_strategy(max_fragment_count=100))
    def check_target(data):
        TARGETS[arguments.target](data)

    check_target()
    print(f"{arguments.target}: no failure in {arguments.examples} inputs")


if __name__ == "__main__":
    main()
