"""What one careless person does to other people's mail, and what the check costs honest ones."""

from concurrent.futures import ProcessPoolExecutor

from bayesmilter.lesson import HAM, SPAM, Basis
from bayesmilter.model.reading import read_head
from bench import common
from bench.common import having
from bench.robustness import rates, trained

DRAGGED = 300
PEOPLE = 7


def relabelled(examples, label):
    return [example._replace(label=label) for example in examples]


def study(index):
    train, rest = common.split(common.load(index))
    ham, spam = having(HAM, rest), having(SPAM, rest)
    count = min(DRAGGED, len(ham) // 2, len(spam) // 2)
    test = ham[count:] + spam[count:]
    drags = {
        "alone": [],
        "and a drag of ham into Junk": relabelled(ham[:count], SPAM),
        "and a drag of spam out of Junk": relabelled(spam[:count], HAM),
        "and one spam out of Junk": relabelled(spam[:1], HAM),
    }
    cells = {}
    for name, size in (("25 + 25", 25), ("200 + 200", 200), ("Two thirds", len(train))):
        lessons = having(HAM, train)[:size] + having(SPAM, train)[:size]
        for drag, examples in drags.items():
            scratch = trained(lessons)
            scratch.teach(examples, Basis.STATED, "careless")
            cells[f"{name}, {drag}"] = rates(map(scratch.judge, test))
    scratch = trained()
    for person in range(PEOPLE):
        scratch.teach(train[person::PEOPLE], Basis.STATED, f"person {person}")
    scratch.upkeep.refit()
    cells[f"Two thirds, from {PEOPLE} honest people"] = rates(map(scratch.judge, test))
    bursts = read_head(scratch.copy.store)[1].bursts
    cells["Their votes that were held"] = sum(burst.votes for burst in bursts)
    return cells


def main():
    indexes = common.parser(__doc__).parse_args().indexes
    with ProcessPoolExecutor(common.cores()) as pool:
        columns = list(pool.map(study, indexes))
    common.heading("Trained on", *map(common.name_of, indexes))
    for line in columns[0]:
        common.row(line, *(column[line] for column in columns))


if __name__ == "__main__":
    main()
