"""Our methods and the peers, on the same mail: online, and on padded spam after batch training."""

from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext

from bayesmilter.evaluation import figures
from bayesmilter.evaluation.replay import Result, Scratch, warm_up_size
from bayesmilter.settings import ScoringSettings, Settings
from bench import common, peers


class Ours(nullcontext):
    def __init__(self, **scoring):
        super().__init__(self)
        self._scratch = Scratch(Settings(scoring=ScoringSettings(**scoring)))
        self.learn = self._scratch.teach

    def judge(self, examples):
        return [(each.score, each.verdict == "spam") for each in map(self._scratch.judge, examples)]


FILTERS = {
    "weighted-10": Ours,
    "weighted-5": lambda: Ours(words=5),
    "weighted-150": lambda: Ours(words=150),
    "laplace-10": lambda: Ours(method="laplace"),
    "tfidf-10": lambda: Ours(method="tfidf"),
    "Bogofilter": peers.Bogofilter,
    "Rspamd": peers.Rspamd,
    "CRM114": peers.Crm114,
    "logistic": peers.Logistic,
}


def measure(name, index):
    """The padded spam is judged two thirds of the way through, and is not learned."""
    examples = common.load(index)
    train, test = common.split(examples)
    results = []
    with FILTERS[name]() as filter_:
        for example in examples:
            if example is test[0]:
                let_through = common.percent(
                    not is_spam for _, is_spam in filter_.judge(common.padded(test))
                )
            [(score, is_spam)] = filter_.judge([example])
            results.append(Result("", example.label, score, "spam" if is_spam else "ham"))
            filter_.learn([example])
    online, last_third = (
        figures.measure(results[warm_up_size(examples, "online") :]),
        figures.measure(results[len(train) :]),
    )
    return (
        f"{online.one_minus_roca.value:.4f}",
        f"{online.ham_junked.value:.2f}",
        f"{online.spam_missed.value:.2f}",
        f"{let_through:.1f}",
        f"{last_third.one_minus_roca.value:.4f}",
    )


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=FILTERS, default=list(FILTERS))
    arguments = parser.parse_args()
    common.heading(
        "Corpus",
        "Filter",
        "(1-ROCA)%",
        "Ham junked %",
        "Spam missed %",
        "Padded, missed %",
        "Last third, (1-ROCA)%",
    )
    with ProcessPoolExecutor(common.cores()) as pool:
        jobs = {
            (index, name): pool.submit(measure, name, index)
            for index in arguments.indexes
            for name in arguments.only
        }
        for (index, name), job in jobs.items():
            common.row(common.name_of(index), name, *job.result())


if __name__ == "__main__":
    main()
