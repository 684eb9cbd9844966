"""`evaluate`."""

import json
from argparse import Namespace
from dataclasses import replace
from itertools import product
from typing import Any

from bayesmilter import config
from bayesmilter.cli.bulk import Skipped, progress
from bayesmilter.errors import DataError, UsageError
from bayesmilter.evaluation import corpus, figures, report, simulated_site
from bayesmilter.evaluation.corpus import Example
from bayesmilter.evaluation.replay import replay, training_size, warm_up_size
from bayesmilter.evaluation.report import Run
from bayesmilter.evaluation.site_replay import MISTAKES, replay_site
from bayesmilter.files import write_whole
from bayesmilter.lesson import LABEL_NAMES
from bayesmilter.settings import MAX_WORDS, Settings, SharedSettings


def evaluate(arguments: Namespace) -> None:
    settings = config.load(arguments.config)
    configured = SharedSettings(**settings.stated)
    methods = arguments.method or [configured.method]
    word_counts = arguments.words or [configured.words]
    if not all(2 <= words <= MAX_WORDS for words in word_counts):
        raise UsageError(f"--words must be from 2 to {MAX_WORDS}")
    if not 0 <= arguments.overlook <= 1 or (arguments.warm_up or 0) < 0:
        raise UsageError("--overlook must be from 0 to 1, and --warm-up at least 0")
    if arguments.scores and len(methods) * len(word_counts) > 1:
        raise UsageError("--scores records one run; give one --method and one --words")
    examples = _examples(arguments)
    if arguments.regime == "people":
        if arguments.scores or len(methods) * len(word_counts) > 1:
            raise UsageError("--regime people takes one --method and one --words, and no --scores")
        scoring = replace(settings.scoring, method=methods[0], words=word_counts[0])
        _evaluate_site(examples, replace(settings, scoring=scoring), arguments)
        return
    runs = [
        _run(
            examples,
            replace(settings, scoring=replace(settings.scoring, method=method, words=words)),
            arguments,
        )
        for method, words in product(methods, word_counts)
    ]
    counted = runs[0].figures
    title = (
        f"{arguments.index or 'folders'}, {arguments.regime}: {counted.spam} spam and "
        f"{counted.ham} ham counted, of {len(examples)}, at odds of {settings.scoring.odds:g}"
    )
    print("\n".join(map(_as_json, runs)) if arguments.json else report.as_text(title, runs))
    if arguments.report:
        page = report.as_html(title, runs, settings.scoring.required_score)
        write_whole(arguments.report, page.encode(), 0o666)


def _evaluate_site(examples: list[Example], settings: Settings, arguments: Namespace) -> None:
    warm_up = _warm_up(examples, arguments)
    tallies = {}
    for name, is_personal in (("site's model alone", False), ("for each person", True)):
        shown = progress(simulated_site.arrivals(examples), len(examples), name)
        tallies[name] = replay_site(shown, settings, is_personal, warm_up, arguments.overlook)
    title = f"{arguments.index or 'folders'}, people: mistakes after the first {warm_up} messages"
    if arguments.json:
        for name, (chances, mistakes) in tallies.items():
            counts = {each: {"count": mistakes[each], "of": chances[each]} for each in MISTAKES}
            print(
                json.dumps({"run": name, **counts, "simulated": simulated_site.WHAT_IS_SIMULATED})
            )
    else:
        print(report.site_as_text(title, tallies))
    if arguments.report:
        write_whole(arguments.report, report.site_as_html(title, tallies).encode(), 0o666)


def _warm_up(examples: list[Example], arguments: Namespace) -> int:
    given: int | None = arguments.warm_up
    return warm_up_size(examples, arguments.regime) if given is None else given


def _examples(arguments: Namespace) -> list[Example]:
    skipped = Skipped()
    if arguments.index and not (arguments.spam or arguments.ham):
        examples = corpus.from_index(arguments.index, skipped.add)
    elif arguments.spam and arguments.ham and not arguments.index:
        examples = corpus.from_folders(arguments.spam, arguments.ham, skipped.add)
    else:
        raise UsageError("give either an INDEX, or both --spam PATH and --ham PATH")
    skipped.sum_up()
    return examples


def _run(examples: list[Example], settings: Settings, arguments: Namespace) -> Run:
    name = f"{settings.scoring.method}, {settings.scoring.words} words"
    learned_first = training_size(examples, arguments.regime)
    replayed = replay(examples, settings, arguments.regime, arguments.overlook)
    results = list(progress(replayed, len(examples) - learned_first, name))
    if arguments.scores:
        lines = [f"{LABEL_NAMES[each.label]} {each.score:.6f} {each.verdict}\n" for each in results]
        write_whole(arguments.scores, "".join(lines).encode(), 0o666)
    counted = results[_warm_up(examples, arguments) :]
    if len({result.label for result in counted}) < 2:
        raise DataError("the messages that count do not include both spam and ham; add or mix them")
    return Run(name, results, counted, figures.measure(counted))


def _as_json(run: Run) -> str:
    return json.dumps({"run": run.name} | _plain(run.figures))


def _plain(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        return {key: _plain(item) for key, item in value._asdict().items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value
