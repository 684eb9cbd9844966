"""Turn a part's bytes into text, by the charset label as mailers use it."""

import codecs
import re
from functools import lru_cache
from html import unescape

import webencodings

from bayesmilter.message.cpu_limit import check_cpu_time

# The WHATWG table knows what labels mean in practice (ks_c_5601-1987 is CP949, gb2312 is GBK).
# These labels it omits or bans because they are unsafe on the web, yet mail uses them.
_MAIL_ONLY = {
    "cp-850": "cp850",
    "cp850": "cp850",
    "ibm850": "cp850",
    "cp932": "cp932",
    "cp936": "gb18030",
    "cp949": "cp949",
    "hz-gb-2312": "hz",
    "iso-2022-kr": "iso2022_kr",
    "unicode-1-1-utf-7": "utf-7",
    "utf-7": "utf-7",
    "utf-16": "utf-16",
    "us-ascii": "utf-8",
}
_SECONDS_PER_REFERENCE = 2e-6
_LONG_NUMBER = re.compile(r"&#0*(\d{1,8})\d*+")


def decode(content: bytes, label: str) -> str:
    """Bytes that the charset does not allow survive as lone surrogates, and so as letters."""
    codec = _codec(label[:40].lower())
    return codec.decode(content, "surrogateescape" if codec.name == "utf-8" else "replace")[0]


def decode_references(text: str) -> str:
    """HTML's character references, such as `&eacute;`."""
    text = text.replace("&nbsp;", " ")
    if "&" not in text:
        return text
    check_cpu_time(text.count("&") * _SECONDS_PER_REFERENCE)
    if "&#" in text:
        # int() refuses the thousands of digits that a character reference may hold.
        text = _LONG_NUMBER.sub(r"&#\1", text)
    return unescape(text)


@lru_cache(maxsize=256)
def _codec(label: str) -> codecs.CodecInfo:
    if label in _MAIL_ONLY:
        return codecs.lookup(_MAIL_ONLY[label])
    encoding = webencodings.lookup(label)
    if encoding is None or encoding.name in ("replacement", "x-user-defined"):
        return codecs.lookup("utf-8")
    return encoding.codec_info  # type: ignore[no-any-return]
