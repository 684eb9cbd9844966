"""The peak memory of each job on a whole store, at one size and at ten times that."""

import os
import random
import subprocess
import time
from dataclasses import replace

from bayesmilter.lesson import LABEL_NAMES, Basis, Lesson, Vote
from bayesmilter.model.writing import batches
from bench import common
from tests.kit import Site
from tests.servers.basics import Server
from tests.servers.daemon import COMMAND
from tests.servers.redis import Redis

PEOPLE = 50
ROOMY = 2000  # megabytes


def cost(*arguments):
    """A fresh process runs the job, or the kernel would count this one's memory in its peak."""
    probe = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], stdout=s.DEVNULL, "
    probe += "check=True); print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    started = time.perf_counter()
    command = [COMMAND[0], "-c", probe, *COMMAND, *map(os.fspath, arguments)]
    done = subprocess.run(command, capture_output=True)
    assert not done.returncode, done.stderr
    return int(done.stdout) / 1000, time.perf_counter() - started


def fill(url, distinct, count):
    """A tenth are people's own statements, so that the search for bursts has work to do."""
    site, chance = Site(url, max_megabytes=ROOMY), random.Random(0)
    for batch in batches(range(count)):
        lessons = []
        for number in batch:
            label, lesson = distinct[number % len(distinct)]
            person = f"p{chance.randrange(PEOPLE)}" if not number % 10 else ""
            vote = Vote(
                person, label, Basis.STATED if person else Basis.BULK, "bench", 100 * number
            )
            lessons.append(replace(lesson, identity=chance.randbytes(16), votes=(vote,)))
        site.learner.cast(lessons)
    return site.head.size / 1e6


def measure(examples, distinct, count):
    with Redis() as redis, Server() as scratch:
        folder, megabytes = scratch.folder, fill(redis.url, distinct, count)
        for name, cap in (("roomy", ROOMY), ("tight", 0.9 * megabytes)):
            text = f"[store]\nurl = '{redis.url}'\nmax_megabytes = {cap}\n"
            (folder / name).write_text(text)
        roomy = "--config", folder / "roomy"
        costs = {
            "`rebuild`": cost(*roomy, "rebuild"),
            "`lessons`": cost(*roomy, "lessons"),
            "`dump`": cost(*roomy, "dump", folder / "dump"),
            "`restore`": cost(*roomy, "restore", "--force", folder / "dump"),
            "`rebuild` to a lower cap": cost("--config", folder / "tight", "rebuild"),
        }
        with open(folder / "ham", "wb") as ham, open(folder / "spam", "wb") as spam:
            for each in common.stretched(examples, count):
                (ham, spam)[each.label].write(common.in_an_mbox(each.raw))
        paths = (part for name in LABEL_NAMES for part in (f"--{name}", folder / name))
        return costs | {"`evaluate`, batch": cost(*roomy, "evaluate", "--regime", "batch", *paths)}


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--lessons", type=int, default=20_000)
    arguments = parser.parse_args()
    examples = [each for index in arguments.indexes for each in common.load(index)]
    random.Random(0).shuffle(examples)
    distinct = [
        (each.label, replace(Lesson.of(each.raw), header=b"", former_identity=b"", forwarded=()))
        for each in examples
    ]
    sizes = arguments.lessons, 10 * arguments.lessons
    small, large = (measure(examples, distinct, count) for count in sizes)
    common.heading(
        f"Of {len(distinct):,} distinct messages", *(f"{n:,} lessons" for n in sizes), "Times"
    )
    for job in small:
        cells = (
            f"{megabytes:.0f} MB, {seconds:.1f} s"
            for megabytes, seconds in (small[job], large[job])
        )
        common.row(job, *cells, f"{large[job][0] / small[job][0]:.1f}")


if __name__ == "__main__":
    main()
