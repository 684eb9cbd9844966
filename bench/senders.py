"""`evaluate --regime people` on each corpus: the site's model alone, and each person's verdicts."""

from concurrent.futures import ProcessPoolExecutor
from itertools import product

from bayesmilter.evaluation.replay import warm_up_size
from bayesmilter.evaluation.simulated_site import arrivals
from bayesmilter.evaluation.site_replay import MISTAKES, replay_site
from bayesmilter.settings import Settings
from bench import common


def study(index, is_personal):
    examples = common.load(index)
    warm_up = warm_up_size(examples, "people")
    return replay_site(arrivals(examples), Settings(), is_personal, warm_up)


def main():
    indexes = common.parser(__doc__).parse_args().indexes
    common.heading("Corpus", *MISTAKES)
    with ProcessPoolExecutor(common.cores()) as pool:
        tallies = pool.map(study, *zip(*product(indexes, (False, True)), strict=True))
        for index, alone, personal in zip(indexes, tallies, tallies, strict=True):
            cells = [
                f"{alone.mistakes[name]} → {personal.mistakes[name]} of {alone.chances[name]}"
                for name in MISTAKES
            ]
            common.row(common.name_of(index), *cells)


if __name__ == "__main__":
    main()
