"""A lesson's tokens in under three bytes each, by the Elias-Fano code for sorted numbers.

The low 20 bits of a hash are noise, and are stored as they are. The high bits rise slowly, so each
token sets one bit, at its high bits plus its rank. The bits that give the repeats come last.
"""

import struct
from binascii import hexlify, unhexlify

import numpy as np
from numpy.typing import NDArray

from bayesmilter.message.words import Hashes

_SIZES = struct.Struct("<HH")  # of the tokens, and of their high bits in bytes
_LOW_BITS = np.array(20, np.uint32)
_HALF_BYTE, _TWO_BYTES = np.array(4, np.uint32), np.array(16, np.uint32)
_RANKS = np.arange(1 << 16, dtype=np.uint32)
# Hexadecimal text is the quickest way to put two half bytes into one, and to part them.
_DIGITS = b"0123456789abcdef"
_LOW_HALF_AS_DIGIT = _DIGITS * 16
_DIGIT_AS_HALF = bytes.maketrans(_DIGITS, bytes(range(16)))


def pack_tokens(hashes: Hashes, runs: NDArray[np.bool_]) -> bytes:
    """There is at least one token. `runs` is as in `Tokens`."""
    count = len(hashes)
    rising = (hashes >> _LOW_BITS) + _RANKS[:count]
    high_bits = np.zeros(rising.data[-1] + 1, bool)
    high_bits.put(rising, True)
    high = np.packbits(high_bits).tobytes()
    planes = hashes.astype("<u4", copy=False).tobytes()
    halves = planes[2::4].translate(_LOW_HALF_AS_DIGIT) + b"0" * (count % 2)
    return b"".join(
        [
            _SIZES.pack(count, len(high)),
            hashes.astype("<u2").tobytes(),
            unhexlify(halves),
            high,
            np.packbits(runs).tobytes(),
        ]
    )


def is_valid_packing(packed: bytes) -> bool:
    """Check that the bit fields of `packed` agree with its token count, without unpacking it."""
    if len(packed) < _SIZES.size:
        return not packed
    count, high_size = _SIZES.unpack_from(packed)
    high_at = _SIZES.size + 2 * count + (count + 1) // 2
    bit_fields = packed[high_at : high_at + high_size], packed[high_at + high_size :]
    return [int.from_bytes(field).bit_count() for field in bit_fields] == [count, count + 1]


def unpack_tokens(packed: bytes) -> tuple[Hashes, bytes]:
    """The hashes, and the runs still packed."""
    if not packed:
        return np.empty(0, np.uint32), b""
    count, high_size = _SIZES.unpack_from(packed)
    halves_at = _SIZES.size + 2 * count
    high_at = halves_at + (count + 1) // 2
    halves = hexlify(packed[halves_at:high_at]).translate(_DIGIT_AS_HALF)
    high_bits = np.unpackbits(np.frombuffer(packed, np.uint8, high_size, high_at))
    hashes = high_bits.view(bool).nonzero()[0].astype(np.uint32)
    hashes -= _RANKS[:count]
    hashes <<= _HALF_BYTE
    hashes += np.frombuffer(halves, np.uint8, count)
    hashes <<= _TWO_BYTES
    hashes += np.frombuffer(packed, "<u2", count, _SIZES.size)
    return hashes, packed[high_at + high_size :]
