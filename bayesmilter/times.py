"""Read a point in time as people type it."""

import re
import time
from datetime import datetime, timedelta

from bayesmilter.errors import UsageError, printable

_SPAN = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d)?")


def parse_time(text: str) -> int:
    """Seconds since 1970. Without a zone it is local time, and a time alone is the last such."""
    typed = text.strip()
    now = time.time()
    if span := _SPAN.fullmatch(typed.lower()):
        return int(now - float(span[1]) * _SECONDS[span[2]])
    try:
        if not _TIME_OF_DAY.fullmatch(typed):
            return int(datetime.fromisoformat(typed.upper()).timestamp())
        hour, minute, second = (*map(int, typed.split(":")), 0)[:3]
        moment = datetime.fromtimestamp(now).replace(hour=hour, minute=minute, second=second)
    except ValueError, OverflowError:
        raise UsageError(
            f"{printable(text)!r} is not a time; write 2027-01-31, '2027-01-31 14:30', 14:30, "
            "or a span such as 30m, 2h or 7d"
        ) from None
    return int((moment - timedelta(days=moment.timestamp() > now)).timestamp())
