"""The console's pages and the commands, over a history of a million made-up deliveries."""

import argparse
import random
import time
from http.cookiejar import CookieJar
from statistics import median
from urllib.request import HTTPCookieProcessor, build_opener

from bayesmilter.people.facts import DAY
from bayesmilter.store.history_contract import TABLES
from bench import common
from tests.recording import RecordingSite
from tests.senders import arrived
from tests.servers.basics import HOST, Server, free_port
from tests.servers.daemon import Daemon
from tests.servers.redis import Redis

PEOPLE, DOMAINS = 10_000, 50_000
HISTORY = "[history]\nmax_megabytes = 4000\n"
PAGES = {
    "The overview": "",
    "The overview of 90 days": "?days=90",
    "The newest messages": "messages",
    "By a rare sender": "messages?from=sales@supplier.example",
    "By the busiest sender's domain": "messages?from=d0.example",
    "By a sender who never wrote": "messages?from=nobody@nowhere.example",
    "By recipient": "messages?to=p77@example.org",
    "By both": "messages?from=d0.example&to=p77@example.org",
    "By part of a subject, first answer": "messages?text=nothing",
    "People": "people",
    "One person": "person?name=p77@example.org",
}


def fill(site, count):
    """One real decision, with other senders, recipients and times. No tokens are kept."""
    chance, start = random.Random(0), time.time() - 13.5 * DAY
    model = site.deliver(arrived())
    for number in range(count):
        domain = int(DOMAINS ** chance.random()) - 1
        sender = (
            f"s{chance.randrange(20)}@d{domain}.example" if number else "sales@supplier.example"
        )
        trace = model.trace._replace(
            time=start + 13.5 * DAY * number / count,
            sender=sender,
            envelope_sender=sender,
            subject=f"A subject of the usual length, number {number}",
            identity=chance.randbytes(16),
            tokens=b"",
        )
        to = b"p%d@example.org" % chance.randrange(PEOPLE)
        decision = model._replace(by_recipient={to: model.shared}, trace=trace)
        site.recorder.note("milter", b"%010X" % number, decision, {})
        if not number % 2000:
            site.recorder.write()
    site.recorder.write()


def milliseconds(action, runs=5):
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        action()
        times.append(1000 * (time.perf_counter() - started))
    return f"{median(times):,.0f} ({max(times):,.0f}) ms"


def measure(url, count):
    site, listen = RecordingSite(url, HISTORY).train(), f"{HOST}:{free_port()}"
    fill(site, count)
    site.store.close()
    tables = f"{HISTORY}[console]\nlisten = '{listen}'\npassword_file = 'password'\n"
    with Daemon(tables, url, start=False) as daemon:
        (daemon.folder / "password").write_text("secret")
        daemon.start()
        browser = build_opener(HTTPCookieProcessor(CookieJar()))
        browser.open(f"http://{listen}/login", b"password=secret")
        figures = {
            name: milliseconds(lambda path=path: browser.open(f"http://{listen}/{path}").read())
            for name, path in PAGES.items()
        }
        for words in ("history --from supplier.example", "history --to p77@example.org", "report"):
            figures[f"`{words}`"] = milliseconds(lambda words=words: daemon.run(*words.split()))
    return figures | {
        "Its size, as we count it": f"{sum(map(site.store.history.size, TABLES)) / 1e6:,.0f} MB"
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000)
    count = parser.parse_args().entries
    with Redis("slowlog-log-slower-than 1000") as redis:
        on_redis = measure(redis.url, count)
        used = redis.client.info()["used_memory"]
        longest = max([0, *(each["duration"] for each in redis.client.slowlog_get(-1))])
    with Server() as place:
        on_sqlite = measure(f"sqlite:///{place.folder}/store", count)
        on_disk = (place.folder / "store.history").stat().st_size
    common.heading(f"{count:,} entries: median (slowest) of 5", "Redis", "SQLite")
    for name in on_redis:
        common.row(name, on_redis[name], on_sqlite[name])
    common.row("Its real size", f"{used / 1e6:,.0f} MB", f"{on_disk / 1e6:,.0f} MB")
    common.row("Redis's longest command", f"{longest / 1000:.0f} ms", "")


if __name__ == "__main__":
    main()
