"""Undo the spellings that look the same to a reader and different to a program."""

import re
import unicodedata

_INVISIBLE = (
    "\u00ad\u0300-\u036f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180e\u200b-\u200f\u202a-\u202e"
    "\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\U000e0000-\U000e01ef"
)
_GREEK_OR_CYRILLIC = "\u0370-\u052f"
_SMALL_CAPITALS = dict(
    zip("ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘǫꞯʀꜱᴛᴜᴠᴡʏᴢɑɡ", "abcdefghijklmnopqqrstuvwyzag", strict=True)
)
_CYRILLIC = dict(
    zip("АВЕЅІЈКМНОРСТУХавеѕіјкмнорстухԁԛԝһғӏ", "abesijkmhopctyx" * 2 + "dqwhfl", strict=True)
)
_GREEK = dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΥΧαβεικνορτυχγω", "abezhikmnoptyxabeikvoptuxyw", strict=True))
_AS_LATIN = str.maketrans(_SMALL_CAPITALS | _CYRILLIC | _GREEK)

# Most mail holds none of these, and so skips the slower steps. The first class is quick to test.
_SUSPECT = re.compile(
    "[\u00ad-\U000e01ef](?<="
    f"[{_INVISIBLE}{_GREEK_OR_CYRILLIC}\u01eb\u0250-\u02ff\u0590-\u0dff\u1100-\u11ff\u1d00-\u1dff"
    "\u2102-\u2121\u2124-\u217f\u2460-\u24ff\u3099\u309a\ua720-\ua7ff\uf900-\ufdff\ufe70-\ufeff"
    "\uff10-\uff19\uff21-\uff3a\uff41-\uff5a\uff66-\uffdc\U0001d400-\U0001d7ff\U0001f130-\U0001f149]"
    ")"
)
_INVISIBLE_RUN = re.compile(f"[{_INVISIBLE}]+")
_SPLITS_A_WORD = re.compile(f"[{_INVISIBLE}](?<=[A-Za-z].)[{_INVISIBLE}]*+[A-Za-z]")
_SMALL = "".join(_SMALL_CAPITALS)
_MIXES_ALPHABETS = re.compile(
    f"[{_GREEK_OR_CYRILLIC}{_SMALL}](?:(?<=[{_SMALL}])|(?<=[A-Za-z].)|[A-Za-z])"
)
_LONG_RUN = re.compile(r"([^\0-\x7f\w]{20})[^\0-\x7f\w]+")
_WORD = re.compile(r"\w+")


def unmask(text: str, found: set[str]) -> str:
    """Return the text as it reads, and add the name of each disguise it wore to `found`."""
    if text.isascii() or not _SUSPECT.search(text):
        return text
    text = unicodedata.normalize("NFKC", without_long_runs(text))
    if _SPLITS_A_WORD.search(text):
        found.add("zero-width")
    text = _INVISIBLE_RUN.sub("", text)
    if _MIXES_ALPHABETS.search(text):
        found.add("look-alike")
        text = _WORD.sub(_as_latin, text)
    return text


def without_long_runs(text: str) -> str:
    """Such runs are padding, and normalising a run of combining marks takes quadratic time."""
    return text if text.isascii() else _LONG_RUN.sub(r"\1", text)


def _as_latin(word: re.Match[str]) -> str:
    """A word wholly in Cyrillic or Greek is a real word, and is left alone."""
    return word[0].translate(_AS_LATIN) if _MIXES_ALPHABETS.search(word[0]) else word[0]
