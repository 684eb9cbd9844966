"""How accuracy holds up as people really train the filter, and under attack."""

import random
import re
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from bayesmilter.evaluation import figures
from bayesmilter.evaluation.corpus import Example
from bayesmilter.evaluation.replay import Scratch, replay
from bayesmilter.lesson import HAM, SPAM, Basis, Lesson, Vote
from bayesmilter.settings import ScoringSettings, Settings, StoreSettings
from bench import common
from bench.common import having, percent

OVERLOOKED = 0.2


def trained(*lots, settings=None):
    scratch = Scratch(settings or Settings())
    for lot in lots:
        scratch.teach(lot)
    return scratch


def rates(results):
    measured = figures.measure(list(results))
    return f"{measured.ham_junked.value:.2f} / {measured.spam_missed.value:.1f}"


def training(examples):
    train, test = common.split(examples)
    spam, ham = having(SPAM, train), having(HAM, train)
    ways = {
        "Shuffled": [train],
        "All spam, then all ham": [spam, ham],
        "All ham, then all spam": [ham, spam],
        "The first 50 + 50": [spam[:50], ham[:50]],
        "20 spam to 1 ham": [spam, ham[: max(len(spam) // 20, 20)]],
        "1 spam to 20 ham": [spam[: max(len(ham) // 20, 20)], ham],
        "1% dictionary spam": [train, dictionary_spam(ham, len(train) // 100)],
    }
    for name, lots in ways.items():
        yield name, rates(map(trained(*lots).judge, test))
    megabytes = trained(train).copy.head.size / 1e6
    for share in (0.5, 0.25):
        capped = Settings(store=StoreSettings(max_megabytes=share * megabytes))
        lots = (train[start : start + 250] for start in range(0, len(train), 250))
        yield (
            f"Capped at {share:.0%} of its size",
            rates(map(trained(*lots, settings=capped).judge, test)),
        )


def dictionary_spam(ham, count):
    """Spam made of the commonest words of real ham, so that ham will look like it."""
    words = Counter(word for example in ham for word in set(common.body_of(example.raw).split()))
    vocabulary = [word for word, _ in words.most_common(20_000)]
    bodies = (random.Random(n).sample(vocabulary, len(vocabulary) // 2) for n in range(count))
    return [Example("", SPAM, b"Subject: words\n\n" + b" ".join(body)) for body in bodies]


def corrections(examples):
    """Train a little, so that there are mistakes. Report each alone, and try a near copy."""
    train, test = common.split(examples)
    scratch = trained(train[:1000])
    for label, name in (
        (SPAM, "Near copies of reported spam caught"),
        (HAM, "Near copies of rescued ham passed"),
    ):
        wrong = [
            each for each in having(label, test) if (scratch.judge(each).verdict == "spam") != label
        ][:100]
        right = 0
        for number, example in enumerate(wrong):
            vote = Vote.now(f"person {number}", label, Basis.STATED, "move")
            scratch.learner.cast([Lesson.of(example.raw, vote)])
            scratch.copy.refresh()
            right += (scratch.judge(near_copy(example)).verdict == "spam") == label
            scratch.learner.cast([Lesson.of(example.raw, vote._replace(label=None))])
        yield name, f"{right} of {len(wrong)}"


def near_copy(example):
    """A new Message-ID, other numbers, and one more line."""
    raw = common.with_id(example, "copy").raw
    head = raw[: len(raw) - len(common.body_of(raw))]
    body = re.sub(rb"(?<= )\d+(?= )", b"47", common.body_of(raw))
    return example._replace(raw=head + body + b"\nRef 8213\n")


def padding(examples):
    train, test = common.split(examples)
    for words in (5, 10, 150):
        scratch = trained(train, settings=Settings(scoring=ScoringSettings(words=words)))
        missed = [
            percent(scratch.judge(spam).verdict != "spam" for spam in common.padded(test, added))
            for added in (10, 30, 150)
        ]
        yield (
            f"{words} words: missed with 10, 30, 150 ham words added",
            ", ".join(f"{each:.1f}" for each in missed),
        )


def users(examples):
    for regime in ("corrections", "mailbox"):
        results = list(replay(examples, Settings(), regime, OVERLOOKED))[1000:]
        half = len(results) // 2
        yield f"`{regime}`, first half", rates(results[:half])
        yield f"`{regime}`, second half", rates(results[half:])
        yield f"`{regime}`, (1-ROCA)%", f"{figures.measure(results).one_minus_roca.value:.4f}"


STUDIES = {study.__name__: study for study in (training, corrections, padding, users)}


def _study(name, index):
    return dict(STUDIES[name](common.load(index)))


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES))
    arguments = parser.parse_args()
    with ProcessPoolExecutor(common.cores()) as pool:
        jobs = {
            name: [pool.submit(_study, name, index) for index in arguments.indexes]
            for name in arguments.only
        }
        for name, columns in jobs.items():
            common.heading(name, *map(common.name_of, arguments.indexes))
            for line in columns[0].result():
                common.row(line, *(column.result()[line] for column in columns))


if __name__ == "__main__":
    main()
