"""Redis and SQLite behind one contract: bytes in, bytes out, and no rule of learning."""

import os
import re
from pathlib import Path

from bayesmilter.errors import ConfigError
from bayesmilter.settings import StoreSettings
from bayesmilter.store.contract import Store

_REDIS_SCHEMES = ("redis", "rediss", "unix")


def is_redis_url(url: str) -> bool:
    return url.partition("://")[0].lower().partition("+")[0] in _REDIS_SCHEMES


def open_store(settings: StoreSettings) -> Store:
    """Does not connect. Each client library is imported only if it is used, as that takes time."""
    if re.search(r"[\x00-\x1f\ud800-\udfff]", settings.url):
        raise ConfigError("the store URL contains a control character or is not UTF-8; retype it")
    scheme, _, rest = settings.url.partition("://")
    if is_redis_url(settings.url):
        from bayesmilter.store.redis_store import RedisStore

        return RedisStore(settings)
    if settings.url and not (scheme.lower() == "sqlite" and rest[1:] and rest[0] == "/"):
        raise ConfigError(
            "the store URL is not understood; use redis://HOST:PORT/0 or sqlite:///PATH"
        )
    from bayesmilter.store.sqlite_store import SqliteStore

    path = sqlite_file(settings) or settings.state_folder / "store.sqlite"
    return SqliteStore(path, settings.timeout_seconds, settings.folder)


def sqlite_file(settings: StoreSettings) -> Path | None:
    """The one that the URL names, if it names one."""
    scheme, _, written = settings.url.partition(":///")
    if scheme.lower() != "sqlite":
        return None
    if written.lower().startswith((":memory:", ":temporary:", "file:")):
        raise ConfigError(
            "the store cannot be an in-memory database or an SQLite URI, as several processes "
            "share it; use sqlite:///PATH with the path of a file"
        )
    if "/" not in written or written.startswith(("./", "../", "~")):
        path = Path(os.path.expanduser(written))
    else:
        path = Path("/" + written.lstrip("/"))
    if written.endswith("/") or os.path.isdir(path):
        raise ConfigError(f"the store URL names the directory {path}; add a file name")
    if re.search(r"\?\w+=|^~", str(path)) and not os.path.exists(path):
        raise ConfigError(
            "the store URL has a query or an unknown ~USER; use sqlite:///PATH with a plain path"
        )
    return path
