"""Undo the compression that Dovecot, or an administrator, has put on a mail file."""

import struct

from bayesmilter.errors import DataError

MAX_BYTES = 512 << 20  # of one file's content, which is held in memory

_DOVECOT_LZ4 = b"Dovecot-LZ4\r*\x9b\xc5"
_MAX_LZ4_BLOCK_BYTES = 1 << 20  # Dovecot writes blocks of 64 KiB
_CODECS = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ\0": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    _DOVECOT_LZ4: "",
}
_STARTS = tuple(_CODECS)
_LENGTH = struct.Struct(">I")


def decompressed(content: bytes) -> bytes:
    """Raises `DataError` if it is damaged or too large."""
    if not content.startswith(_STARTS):
        return content
    import cramjam

    codec = next(name for start, name in _CODECS.items() if content.startswith(start))
    try:
        if not codec:
            return _dovecot_lz4(content)
        return bytes(getattr(cramjam, codec).decompress(content, max_output_size=MAX_BYTES))
    except cramjam.OutputLimitExceededError:
        raise DataError(f"it holds over {MAX_BYTES >> 20} MB; decompress it first") from None
    except cramjam.DecompressionError, struct.error:
        raise DataError("it is compressed, and damaged or cut short") from None


def _dovecot_lz4(content: bytes) -> bytes:
    """The size of a block, and then each block after its own length."""
    import cramjam

    [block_size] = _LENGTH.unpack_from(content, len(_DOVECOT_LZ4))
    if block_size > _MAX_LZ4_BLOCK_BYTES:  # which would be allocated for each block
        raise cramjam.DecompressionError
    at = len(_DOVECOT_LZ4) + _LENGTH.size
    whole = bytearray()
    while at < len(content):
        [length] = _LENGTH.unpack_from(content, at)
        at += _LENGTH.size + length
        room = MAX_BYTES - len(whole)
        whole += cramjam.lz4.decompress_block(
            content[at - length : at], block_size, max_output_size=room
        )
    return bytes(whole)
