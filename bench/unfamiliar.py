"""Good mail of kinds that a site has not taught, and its own spam, after training on each corpus.

The unfamiliar ham is HAM_INDEX's. It is judged as it is, and under model-written headers such as
bulk senders' have, for a corpus that has none.
"""

import math
import random
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from bayesmilter.evaluation.replay import Scratch
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.message import mime
from bayesmilter.message.content import content_of
from bayesmilter.settings import JunkSettings, Settings
from bench import common
from bench.common import having, percent

SENDERS = ("acme.example", "brightapp.example", "votekelly.example", "dailybrief.example")


def with_headers(example, seed):
    chance = random.Random(seed)
    domain, code = chance.choice(SENDERS), f"{chance.getrandbits(256):064x}"
    subject = " ".join(content_of(mime.parse(example.raw)).text.split()[:7]).capitalize()
    identifiers = (
        f"{code[:22]}@pod-12",
        f"{code[:32]}@bounce.{domain}",
        f"{code[:8]}.Java@{domain}",
    )
    fields = [
        f"From: {domain[:-8].title()} <{chance.choice(['info', 'news', 'no-reply'])}@{domain}>",
        f"To: {chance.choice(['Pat Doe <pat@example.org>', 'pat@example.org'])}",
        f"Subject: {subject}",
        f"Date: Tue, 14 Apr 2026 10:{seed % 60:02}:11 {chance.choice(['+0000', '-0400'])}",
        f"Message-ID: <{chance.choice(identifiers)}>",
        "MIME-Version: 1.0",
        "Content-Type: text/html; charset=utf-8",
    ]
    optional = (
        f"Reply-To: reply@{domain}",
        f"List-Unsubscribe: <https://{domain}/u>",
        "Precedence: bulk",
    )
    fields += [field for field in optional if chance.random() < 0.5]
    chance.shuffle(fields)
    received = (
        f"Received: from o1.{domain} (o1.{domain} [203.0.113.{seed % 250}]) by mx.example.org"
    )
    header = "\n".join([received, *fields, ""]).encode(errors="replace")
    return example._replace(raw=header + common.body_of(example.raw))


def study(ham_index, index, most):
    unfamiliar = having(HAM, common.load(ham_index))
    dressed = [with_headers(example, seed) for seed, example in enumerate(unfamiliar)]
    train, test = common.split(common.load(index)[:most])
    scratch = Scratch(Settings())
    scratch.teach(train)
    caught = percent(scratch.judge(spam).verdict == "spam" for spam in having(SPAM, test))
    results = [list(map(scratch.judge, each)) for each in (unfamiliar, dressed)]
    scratch.teach(test)
    results += [list(map(scratch.judge, each)) for each in (unfamiliar, dressed)]
    junked = [percent(result.verdict == "spam" for result in each) for each in results]
    scores = [result.score for each in results for result in each]
    refused = sum(score > math.log(JunkSettings().reject_odds) for score in scores)
    return *(f"{junked[n]:.1f}, {junked[n + 2]:.1f}" for n in (0, 1)), refused, f"{caught:.1f}"


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--ham", type=Path, required=True, metavar="HAM_INDEX")
    parser.add_argument("--first", type=int, help="use only this many messages of each INDEX")
    arguments = parser.parse_args()
    common.heading(
        "Trained on", "Junked %", "With headers, junked %", "Refused", "Own spam caught %"
    )
    with ProcessPoolExecutor(common.cores()) as pool:
        jobs = [
            pool.submit(study, arguments.ham, each, arguments.first) for each in arguments.indexes
        ]
        for index, job in zip(arguments.indexes, jobs, strict=True):
            common.row(common.name_of(index), *job.result())


if __name__ == "__main__":
    main()
