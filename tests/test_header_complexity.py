"""Reading a message's origin takes linear time, whatever its header repeats."""

import time
from pathlib import Path

import pytest

from bayesmilter import config
from bayesmilter.delivery import Delivery
from bayesmilter.message import addresses, headers
from bayesmilter.origin import Origin
from tests.senders import AWAY, VERIFIER, received

SETTINGS = config.parse(VERIFIER + 'relays = ["127.0.0.1"]\n[proxy]\n', Path("toml"))
SIZE_BYTES = 100_000
# Linear code needs about 0.1 s for `SIZE_BYTES`. A quadratic scan would take 5 billion steps.
MAX_CPU_SECONDS = 2

UNITS = [
    *'a ( ) () " \\" \\ ; = @ . < <a@ : , a, a.b= [ 1: ß. xn--.'.split(),
    *(" ", "(a) ", "a ", "\r\n ", "\r\n\t(", "\r\n\t(Authenticated sender: )", "; receiver="),
    *(
        "; dkim=pass header.d=a.b",
        "\r\nReceived: by a",
        "\r\nReceived",
        "\r\nX-Spam: ",
        "\r\nFrom:",
    ),
    "\r\nAuthentication-Results: mx.example.org; none",
]
PREFIXES = [
    "Received: from ",
    "Received: from ESMTPA (",
    "Received: by ",
    "From: ",
    "From: group:",
    "From: kim@",
    "Authentication-Results: ",
    "Authentication-Results: mx.example.org; dkim=pass ",
    "Authentication-Results: mx.example.org; dkim=pass header.d=",
    "Received-SPF: Pass (a) identity=mailfrom; client-ip=a; helo=a; envelope-from=",
    "X-Spam-Status: No, score=1 required=2 verdict=ham",
    "X-",
]


def read_origin(raw):
    origin = Origin(Delivery(raw), SETTINGS)
    _ = origin.source, origin.route_tokens, origin.is_internal, origin.is_strangers
    list(addresses.patterns_for(origin.address))
    addresses.mailboxes_in(origin.header.first("from"))
    headers.stamp(raw, "X-Spam", [])
    headers.is_marked_spam(raw)
    headers.latest_hop(raw)


@pytest.mark.parametrize("prefix", PREFIXES, ids=lambda prefix: prefix[-30:])
def test_repeated_text_is_read_within_the_cpu_limit(prefix):
    for unit in UNITS:
        raw = f"{prefix}{unit * (SIZE_BYTES // len(unit))}\r\n{received(AWAY)}\r\n".encode()
        start_seconds = time.thread_time()
        read_origin(raw)
        assert time.thread_time() - start_seconds < MAX_CPU_SECONDS, unit
