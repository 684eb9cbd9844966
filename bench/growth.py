"""How cost grows with the model, with connections, and with large or awkward messages."""

import base64
import random
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from bench import common, load
from bench.speed import ours, serving
from tests import mail
from tests.awkward import AWKWARD
from tests.kit import Site, Smtp, send
from tests.servers.redis import Redis
from tests.servers.sink import Sink

ADDRESS_SPACE = 1 << 30


def teach(site, examples):
    common.teach(site, examples)
    site.upkeep.rebuild()
    return f"{sum(site.totals().values()):,} lessons, {len(site.copy.refresh().counts):,} tokens"


def timed(action, *arguments):
    started = time.perf_counter()
    result = action(*arguments)
    return 1000 * (time.perf_counter() - started), result


def microseconds_each(daemon, messages, **pattern):
    def once():
        before = load.cpu_seconds(daemon)
        load.drive(load.Milter, daemon.ports[load.Milter], messages, **pattern)
        return 1e6 * (load.cpu_seconds(daemon) - before) / len(messages)

    return median(once() for _ in range(3))


def peak_of_workers(daemon):
    return max(load.megabytes(pid, "VmHWM") for pid in daemon.children()[:-1])


def large_message():
    attachment = base64.encodebytes(random.Random(0).randbytes(18_500_000)).replace(b"\n", b"\r\n")
    parts = b"--b\r\n\r\nSee the attachment.\r\n--b\r\nContent-Type: application/zip\r\n"
    parts += b"Content-Transfer-Encoding: base64\r\n\r\n"
    return mail.compose(
        parts + attachment + b"--b--", headers="Content-Type: multipart/mixed; boundary=b\r\n"
    )


def connections(daemon, messages):
    milter, proxy = daemon.ports[load.Milter], daemon.ports[load.Smtp]
    for count in (8, 500):
        rate = median(
            load.drive(load.Milter, milter, messages * 2, connections=count).rate for _ in range(3)
        )
        common.row(f"Milter on {count} connections", f"{rate:,.0f} a second")
    large = large_message()
    common.row("A 25 MB message through the proxy", f"{timed(send, proxy, large)[0]:.0f} ms")
    common.row(
        "Small messages alone, p99", f"{load.drive(load.Milter, milter, messages, 1).p99_ms:.1f} ms"
    )
    with Smtp(proxy) as slow, ThreadPoolExecutor(1) as pool:
        slow.begin()
        pool.submit(lambda: [send(proxy, large) for _ in range(3)])
        beside = load.drive(load.Milter, milter, messages, 1)
    common.row("Beside 25 MB messages and a stalled client, p99", f"{beside.p99_ms:.1f} ms")


def many_large_at_once(url, sink):
    large = large_message()
    for name, protocol in (("spamd", load.Spamd), ("milter", load.Milter), ("proxy", load.Smtp)):
        with serving(url, sink.port) as daemon:
            load.drive(protocol, daemon.ports[protocol], [large] * 80, 80, per_connection=1)
            peak = sum(load.megabytes(pid, "VmHWM") for pid in daemon.children()[:-1])
        sink.reset()
        common.row(
            f"Both workers' peak, 80 messages of 25 MB at once, {name}",
            f"{peak:.0f} MB",
        )


def awkward(daemon, sink):
    for pid in daemon.children():
        resource.prlimit(pid, resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    times = {}
    for name, make in AWKWARD.items():
        sink.reset()
        raw = make()
        times[name], _ = timed(send, daemon.ports[load.Smtp], raw)
        delivered = sink.take().raw
        assert delivered.endswith(raw)
        assert mail.verdict_of(delivered) != "unscanned"
    slowest = max(times, key=times.get)
    common.row(
        f"The slowest of {len(times)} awkward messages ({slowest})", f"{times[slowest]:.0f} ms"
    )


def main():
    """Give several corpora: it takes about 40,000 distinct messages to fill the default cap."""
    indexes = common.parser(__doc__).parse_args().indexes
    corpora = [common.load(index) for index in indexes]
    messages = [each.raw for each in corpora[0][-2000:]]
    examples = [each for corpus in (corpora[0][:-2000], *corpora[1:]) for each in corpus]
    random.Random(0).shuffle(examples)
    examples = common.stretched(examples, 50_000)
    common.heading("Growth", "Measured")
    with Redis("slowlog-log-slower-than 0", "slowlog-max-len 1000000") as redis, Sink() as sink:
        site = Site(redis.url)
        for size in (1000, len(examples)):
            model = teach(site, examples[:size])
            milliseconds, daemon = timed(serving, redis.url, sink.port)
            with daemon:
                common.row(
                    f"CPU a message, {model}", f"{microseconds_each(daemon, messages):.0f} µs"
                )
                if size == len(examples):
                    common.row("The daemon's start", f"{milliseconds:.0f} ms")
                    common.row(
                        "A worker's peak memory",
                        f"{peak_of_workers(daemon):.0f} MB",
                    )
                    connections(daemon, messages)
                    awkward(daemon, sink)
        many_large_at_once(redis.url, sink)
        one = median(ours(redis.url, "check", "-", stdin=messages[0]) for _ in range(5))
        common.row("`check` one message, with the cap full", f"{1000 * one:.0f} ms")
        common.row("A refit", f"{timed(site.upkeep.rebuild)[0]:.0f} ms")
        site.restore(site.dump(), overwrite=True)
        longest = max(entry["duration"] for entry in redis.client.slowlog_get(-1))
        common.row(
            "Redis's longest command in all this, restore included", f"{longest / 1000:.1f} ms"
        )
        redis.client.slowlog_reset()
        common.row("Redis's memory", f"{redis.client.info()['used_memory'] / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
