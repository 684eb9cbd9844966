"""What it costs to judge for each person, on a site of none and on one of many. Needs root."""

import statistics
import time

from bench import common, load, speed
from bench.correspondents import PEOPLE, populate, signed
from bench.speed import sink
from tests import senders
from tests.kit import Site, exchange, folder_of
from tests.servers.basics import HOST, Server, free_port, wait_for
from tests.servers.daemon import Daemon, proxy_table
from tests.servers.redis import Redis

SENT = 3000
RUNS = 3


def gateways(url, messages):
    ports = {protocol: free_port() for protocol in (load.Milter, load.Smtp, load.Lmtp, load.Spamd)}
    with Server() as smtp_sink, Server() as lmtp_sink:
        settings = (
            f'{senders.VERIFIER}[milter]\nlisten = "{HOST}:{ports[load.Milter]}"\n'
            f'[spamd]\nlisten = "{HOST}:{ports[load.Spamd]}"\n'
            + proxy_table(ports[load.Smtp], sink(smtp_sink))
            + proxy_table(ports[load.Lmtp], sink(lmtp_sink, "-L"), "lmtp")
        )
        with Daemon(settings, url) as daemon:
            time.sleep(3)  # for the trainer's first look at the store

            def rate(protocol):
                before = load.cpu_seconds(daemon)
                load.drive(protocol, ports[protocol], messages)
                return len(messages) / (load.cpu_seconds(daemon) - before)

            cells = {
                f"Messages per CPU second, {protocol.__name__}": (
                    f"{statistics.median(rate(protocol) for _ in range(RUNS)):,.0f}"
                )
                for protocol in (load.Milter, load.Smtp, load.Lmtp)
            }
            cells["A worker's memory"] = f"{load.megabytes(daemon.children()[0]):.0f} MB"
            worst = max(seconds_to_follow(daemon, ports[load.Spamd], n) for n in range(10))
            return cells | {"From `block` to its first verdict, worst of ten": f"{worst:.2f} s"}


def seconds_to_follow(daemon, port, number):
    request = b"HEADERS SPAMC/1.5\r\n\r\n" + senders.written(sender=f"a@new{number}.example")
    daemon.run("block", f"@new{number}.example")
    started = time.perf_counter()
    wait_for(lambda: b"reason=blocked" in exchange(port, request, finish=True), pause=0.005)
    return time.perf_counter() - started


def commands(url, messages, folder):
    options = "check", "--json", "--to", senders.ANNA
    one = statistics.median(speed.ours(url, *options, "-", stdin=messages[0]) for _ in range(RUNS))
    noting = speed.ours(url, "learn", "--sent", folder, "--user", "ben")
    return {
        "`check --to`, one message": f"{1000 * one:.0f} ms",
        "`learn --sent`": f"{SENT / noting:,.0f} a second",
    }


def main():
    [index] = common.parser(__doc__).parse_args().indexes
    train, test = common.split(common.load(index))
    messages = [signed(n, each.raw) for n, each in enumerate(common.stretched(test, SENT))]
    letters = (senders.letter(f"kim@partner{number}.example") for number in range(SENT))
    with Redis() as redis, Server() as scratch:
        folder, site = folder_of(scratch.folder / "Sent", letters), Site(redis.url)
        common.teach(site, train)
        columns = [gateways(redis.url, messages) | commands(redis.url, messages, folder)]
        redis.client.delete("{bayesmilter}:people")
        populate(site)
        columns.append(gateways(redis.url, messages) | commands(redis.url, messages, folder))
    common.heading("", "Nobody known", f"{PEOPLE:,} people")
    for line in columns[0]:
        common.row(line, *(column[line] for column in columns))


if __name__ == "__main__":
    main()
