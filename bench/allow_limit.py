"""How much ham and spam exceeds each candidate for the score limit on allow entries."""

import math
from contextlib import closing
from pathlib import Path

from bayesmilter.evaluation.replay import Scratch
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.settings import Settings
from bench import common

CANDIDATE_ODDS = (9, 100, 1000, 10_000)
MAX_MESSAGES, MAX_UNFAMILIAR_MESSAGES = 6000, 200


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--unfamiliar", nargs="+", type=Path, required=True, metavar="INDEX")
    arguments = parser.parse_args()
    unfamiliar_ham = [
        example
        for index in arguments.unfamiliar
        for example in common.having(HAM, common.load(index))[:MAX_UNFAMILIAR_MESSAGES]
    ]
    scores = {"Ham": [], "Unfamiliar ham": [], "Spam": []}
    for index in arguments.indexes:
        training_set, test_set = common.split(common.load(index)[:MAX_MESSAGES])
        groups = {"Ham": common.having(HAM, test_set), "Spam": common.having(SPAM, test_set)}
        if index not in arguments.unfamiliar:
            groups["Unfamiliar ham"] = unfamiliar_ham
        with closing(Scratch(Settings())) as scratch:
            scratch.teach(training_set)
            scratch.upkeep.refit()
            scratch.copy.refresh()
            for name, examples in groups.items():
                scores[name] += [scratch.judge(example).score for example in examples]
    common.heading("Mail", "Messages", *(f"Above odds of {odds:,}" for odds in CANDIDATE_ODDS))
    for name, group_scores in scores.items():
        percentages = (
            common.percent(score > math.log(odds) for score in group_scores)
            for odds in CANDIDATE_ODDS
        )
        common.row(name, f"{len(group_scores):,}", *(f"{value:.1f}%" for value in percentages))


if __name__ == "__main__":
    main()
