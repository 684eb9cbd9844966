"""How a check reports: it yields a sentence for each problem, and may return what it tried."""

from collections.abc import Generator

from bayesmilter.errors import BayesmilterError, printable

Check = Generator[str, None, str | None]

RUN_SETUP = "run `bayesmilter setup MODE --apply`"


class NotTried(Exception):
    """The check does not apply here, or cannot be made from here."""


def report(name: str, check: Check) -> bool:
    """Returns whether no problem was found."""
    problems: list[str] = []
    word, detail = "ok", None
    try:
        while True:
            problems.append(next(check))
    except StopIteration as end:
        detail = end.value
    except NotTried as reason:
        word, detail = "skipped", str(reason)
    except (BayesmilterError, OSError) as error:
        problems.append(str(error))
    for problem in dict.fromkeys(problems):
        print(f"PROBLEM  {name}: {printable(problem, 1000)}", flush=True)
    if not problems:
        print(f"{word:<9}{name}" + (f": {printable(detail, 1000)}" if detail else ""), flush=True)
    return not problems
