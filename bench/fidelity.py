"""Train on two thirds of a corpus. Send the rest through Postfix with and without the filter."""

import re

from bench import common, load
from tests.kit import Site
from tests.servers.basics import HOST, wait_for
from tests.servers.daemon import Daemon
from tests.servers.postfix import MODES, Postfix, as_sent
from tests.servers.redis import Redis
from tests.servers.sink import Sink

# The filter removes incoming copies of its own headers, so they are left out of the comparison.
_OUR_NAMES = re.compile(rb"(?im)^x-spam(?:-flag|-status)?:[^\n]*\n(?:[ \t][^\n]*\n)*")


def arrivals(sink, port, examples):
    sink.reset()
    numbered = [
        b"X-Number: %d\r\n" % n + common.on_the_wire(each.raw) for n, each in enumerate(examples)
    ]
    load.drive(load.Smtp, port, numbered)
    wait_for(lambda: len(sink.deliveries) == len(examples), 300)
    raws = [delivery.raw for delivery in sink.deliveries]
    return sorted(raws, key=lambda raw: int(re.search(rb"X-Number: (\d+)", raw)[1]))


def main():
    indexes = common.parser(__doc__).parse_args().indexes
    common.heading("Corpus", "Mode", "Messages", "Arrived the same", "Judged right %")
    for index in indexes:
        train, test = common.split(common.load(index))
        with Redis() as redis, Sink() as sink:
            common.teach(Site(redis.url), train)
            for mode in MODES:
                with (
                    Postfix(mode, f"smtp:[{HOST}]:{sink.port}") as postfix,
                    Daemon(postfix.filter_settings(mode), redis.url),
                ):
                    plain, filtered = (
                        arrivals(sink, port, test) for port in (postfix.plain_port, postfix.port)
                    )
                same = sum(
                    len({as_sent(_OUR_NAMES.sub(b"", raw)) for raw in pair}) == 1
                    for pair in zip(plain, filtered, strict=True)
                )
                right = common.percent(
                    (b"verdict=spam" in raw) == each.label
                    for raw, each in zip(filtered, test, strict=True)
                )
                common.row(common.name_of(index), mode, len(test), same, f"{right:.2f}")


if __name__ == "__main__":
    main()
