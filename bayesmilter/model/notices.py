"""What an administrator should know of a store, in sentences for `status`, `learn` and the log."""

import shlex
import time

from bayesmilter.bayes.method import Totals
from bayesmilter.lesson import HAM, LABEL_NAMES, SPAM, Basis
from bayesmilter.model.head import Burst, Head
from bayesmilter.settings import StatedSettings

DAMAGED_MODEL = (
    "the store's snapshot or journal is corrupt or missing, so each process retrains from the "
    "trained messages; run `bayesmilter rebuild`"
)

_LOPSIDED = 10
_LEAST_TRIALS = 5
_POOR = (0.03, 0.5)  # by label, the share misjudged


def training_gaps(head: Head, min_messages: int) -> list[str]:
    gaps = [
        f"untrained: {min_messages - learned} more {name} needed; "
        f"run `bayesmilter learn --{name} PATH`"
        + (", say on a Sent folder" if name == "ham" else "")
        for name, learned in zip(LABEL_NAMES, head.messages, strict=True)
        if learned < min_messages
    ]
    fewer, more = sorted((HAM, SPAM), key=head.messages.__getitem__)
    if head.messages[fewer] and head.messages[more] > _LOPSIDED * head.messages[fewer]:
        gaps.append(
            f"training is lopsided, {head.messages[more]} {LABEL_NAMES[more]} to "
            f"{head.messages[fewer]} {LABEL_NAMES[fewer]}; learn more {LABEL_NAMES[fewer]}"
        )
    return gaps


def how_well(totals: Totals) -> list[str]:
    """On recent lessons, each judged before it was learned, at the default odds."""
    trials, failures = totals.trials, totals.failures
    if min(trials) < _LEAST_TRIALS or min(totals.messages) < 3 * _LEAST_TRIALS:
        return []
    lines = [
        f"on lessons held back: {failures[HAM]} of {trials[HAM]} ham junked "
        f"({failures[HAM] / trials[HAM]:.1%}), {failures[SPAM]} of {trials[SPAM]} spam missed "
        f"({failures[SPAM] / trials[SPAM]:.1%})"
    ]
    if any(failures[label] > _POOR[label] * trials[label] for label in (HAM, SPAM)):
        lines.append(
            "that is poor; check that no folder mixes spam and ham, and teach more of both"
        )
    return lines


def unapplied_settings(head: Head, stated: StatedSettings) -> list[str]:
    return [
        f"the store has {name} = {own}, and that holds, though the configuration says {wanted}; "
        "run `bayesmilter rebuild` to change the store"
        for name, wanted in stated.items()
        if (own := getattr(head.settings, name)) != wanted
    ]


def news(before: Head, now: Head) -> list[str]:
    """The bursts that are new or have grown, and what the cap has cost in between."""
    known = {burst[:2]: burst.votes for burst in before.bursts}
    lines = [held(burst) for burst in now.bursts if burst.votes > known.get(burst[:2], 0)]
    lost = [after - earlier for earlier, after in zip(before.dropped, now.dropped, strict=True)]
    if sum(lost) > 0:
        lines.append(
            f"dropped {dropped(lost)} to stay under {now.settings.max_megabytes:g} MB; "
            "raise [store] max_megabytes to keep more"
        )
    return lines


def held(burst: Burst) -> str:
    since = iso_time(burst.since)
    return (
        f"a burst of {burst.votes} {LABEL_NAMES[burst.label]} votes by {burst.person} is held "
        "back, as it goes against everyone else's mail; list their votes since then with "
        f"`bayesmilter lessons --user={shlex.quote(burst.person)} --since {since}`, and add "
        "--undo to take those back"
    )


def dropped(by_basis: list[int]) -> str:
    return (
        f"{sum(by_basis)} lessons ({by_basis[Basis.STATED]} stated by people, "
        f"{by_basis[Basis.BULK]} bulk-loaded, {by_basis[Basis.INFERRED]} inferred)"
    )


def iso_time(seconds: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
