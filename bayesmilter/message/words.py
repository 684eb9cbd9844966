"""Split text into words and hash them, a whole text at a time.

A word is a run of letters and digits, a run of one punctuation mark, or one character of a script
that is written without spaces. Korean counts as such a script, because its particles attach to
the noun. Case and Latin accents do not matter.
"""

import sys
import unicodedata
from functools import cache

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint32]

_UNSPACED_SCRIPTS = (
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Burmese
    (0x1780, 0x17FF),  # Khmer
    (0x2E80, 0x9FFF),  # kana, Chinese characters
    (0xAC00, 0xD7AF),  # Hangul
    (0x20000, 0x3FFFF),
)
_ESCAPED_BYTES = range(0xDC80, 0xDD00)
_LAST_LATIN = 0x024F

# A character's code is 0 for a space, and carries this bit if it joins its neighbours in a word.
_JOINS = np.array(1 << 31, np.uint32)
# Codes are worked out on first sight and stored plus one, so that 0 means "not yet".
_codes = np.zeros(sys.maxunicode + 1, np.uint32)

_BASE = 0x9E3779B1
_ONE = np.array(1, np.uint32)


def split(text: str) -> tuple[NDArray[np.intp], Hashes]:
    """Where each word starts, and its hash. The text starts with a space, which is not counted."""
    if text.isascii():
        codes = _ascii_codes().take(np.frombuffer(text.encode(), np.uint8))
    else:
        codes = _codes_of(np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32))
    here, before = codes[1:], codes[:-1]
    is_boundary = ((here & before) < _JOINS) & (here != before)
    starts = np.logical_and(is_boundary, here, out=is_boundary).nonzero()[0]
    # A polynomial hash: weigh each character by its place in the text, sum each word, and
    # divide by the weight of the word's first place.
    powers, inverses = _powers(len(here).bit_length())
    sums = np.add.reduceat(here * powers[: len(here)], starts, dtype=np.uint32)
    sums *= inverses.take(starts)
    return starts, sums


def _codes_of(points: Hashes) -> Hashes:
    codes = _codes.take(points)
    if np.count_nonzero(codes) < len(codes):
        for point in set(points[codes == 0].tolist()):
            _codes[point] = _code(point) + 1
        codes = _codes.take(points)
    codes -= _ONE
    return codes


@cache
def _ascii_codes() -> Hashes:
    return _codes_of(np.arange(128, dtype=np.uint32))


@cache
def _powers(length_bits: int) -> list[Hashes]:
    return [
        np.full(1 << length_bits, base, np.uint32).cumprod(dtype=np.uint32)
        for base in (_BASE, pow(_BASE, -1, 1 << 32))
    ]


def _code(point: int) -> int:
    character = chr(point)
    if point in _ESCAPED_BYTES:
        character = bytes([point & 0xFF]).decode("cp1252", "replace")
    category = unicodedata.category(character)
    if category[0] == "Z" or category in ("Cc", "Cf"):
        return 0
    if category[0] not in "LMN" or any(low <= point <= high for low, high in _UNSPACED_SCRIPTS):
        return ord(unicodedata.normalize("NFKC", character)[-1])
    if ord(character) <= _LAST_LATIN:
        character = unicodedata.normalize("NFD", character)[0]
    return ord(character.casefold()[0]) | int(_JOINS)
