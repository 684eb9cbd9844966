"""Check whether a Redis server keeps acknowledged writes when it is killed, and make it do so.

Only the append-only file (AOF) gives that guarantee: Debian's default snapshots are up to an hour
apart.
"""

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from redis.exceptions import ResponseError

from bayesmilter.errors import BayesmilterError, ConfigError
from bayesmilter.settings import StoreSettings
from bayesmilter.store import is_redis_url
from bayesmilter.store.redis_connection import Connection, ServerInfo

_REWRITE_TIMEOUT_SECONDS = 600
_REWRITE_POLL_INTERVAL_SECONDS = 0.05
_DIRECTIVE = re.compile(rb"^[ \t]*(appendonly|include)[ \t]+\W?(\w*)", re.I | re.M)


class LocalRedis(NamedTuple):
    """A single Redis server on a loopback address or a Unix socket."""

    name: str  # its URL, without credentials
    config_file: str  # empty if it was started without one
    is_durable: bool  # `appendonly` is yes, and stays yes after a restart


def inspect_local_redis(settings: StoreSettings) -> LocalRedis | None:
    """Return None, without connecting, for SQLite, Sentinel, a cluster or another host's Redis.

    Raises `StoreError` if the server is unreachable, and `ConfigError` if it refuses INFO.
    """
    if not is_redis_url(settings.url):
        return None
    with contextlib.closing(Connection(settings)) as connection:
        if not connection.is_local:
            return None
        info = _get_required_info(connection)
        is_durable = bool(info["aof_enabled"]) and not _is_aof_disabled_in_config_file(info)
        return LocalRedis(connection.name, str(info["config_file"]), is_durable)


def set_append_only(settings: StoreSettings, is_enabled: bool) -> None:
    """Set `appendonly` in the running server, and then in its configuration file.

    The file changes only once the AOF holds all data, including other applications': a server that
    starts with `appendonly yes` ignores its snapshot. On `ConfigError` or `StoreError`, the
    previous value is restored if the server can still be reached.
    """
    value = "yes" if is_enabled else "no"
    with contextlib.closing(Connection(settings)) as connection:

        def build_error(reason: str) -> ConfigError:
            return ConfigError(
                f"cannot set appendonly {value} on Redis at {connection.name}: {reason}; run "
                f"`CONFIG SET appendonly {value}` as its administrator, and then put "
                f"`appendonly {value}` in its configuration"
            )

        def run_config_command(*arguments: str) -> None:
            def execute(redis: Any) -> None:
                try:
                    redis.execute_command("CONFIG", *arguments)
                except ResponseError as error:
                    raise build_error(f"CONFIG {arguments[0]} failed ({error})") from None

            connection.call(execute)

        info = _get_required_info(connection)
        if not info["config_file"]:
            raise build_error("it was started without a configuration file")
        run_config_command("SET", "appendonly", value)
        try:
            if is_enabled and (failure := _wait_for_aof_rewrite(connection)):
                raise build_error(failure)
            with _preserve_file_mode(str(info["config_file"])):
                run_config_command("REWRITE")
        except BaseException:
            with contextlib.suppress(BayesmilterError):
                run_config_command("SET", "appendonly", "yes" if info["aof_enabled"] else "no")
            raise


def find_persistence_problems(info: ServerInfo, is_local: bool) -> Iterator[str]:
    """Yield each reason why the server would lose writes, as a predicate with its remedy."""
    if not info["aof_enabled"]:
        yield (
            "loses acknowledged reports if it is killed; run `CONFIG SET appendonly yes` and then "
            "`CONFIG REWRITE` on it"
        )
    elif "err" in (info["aof_last_write_status"], info["aof_last_bgrewrite_status"]):
        yield "cannot write its append-only file; check its disk and its log"
    elif is_local and _is_aof_disabled_in_config_file(info):
        yield (
            f"will ignore its append-only file after a restart, as {info['config_file']} has "
            "`appendonly no`; run `CONFIG REWRITE` on it"
        )


def _get_required_info(connection: Connection) -> ServerInfo:
    if not (info := connection.get_server_info(connection.home)):
        raise ConfigError(f"Redis at {connection.name} refuses INFO; add +info to the user's ACL")
    return info


def _is_aof_disabled_in_config_file(info: ServerInfo) -> bool:
    """Detect a CONFIG SET without CONFIG REWRITE, if the file is readable and conclusive."""
    try:
        directives = _DIRECTIVE.findall(Path(str(info["config_file"])).read_bytes().lower())
    except OSError:
        return False
    return directives[-1:] == [(b"appendonly", b"no")]


def _wait_for_aof_rewrite(connection: Connection) -> str | None:
    """Return the reason if the rewrite fails or times out."""
    deadline = time.monotonic() + _REWRITE_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        info = _get_required_info(connection)
        if not info["aof_enabled"]:
            return "it restarted before its append-only file was complete"
        if not info["aof_rewrite_in_progress"]:
            # Redis schedules a failed rewrite again, so the status is checked first.
            if info["aof_last_bgrewrite_status"] != "ok":
                return "it cannot write its append-only file (check its disk and its log)"
            if not info["aof_rewrite_scheduled"]:
                return None
        time.sleep(_REWRITE_POLL_INTERVAL_SECONDS)
    return f"its append-only file was incomplete after {_REWRITE_TIMEOUT_SECONDS} s"


@contextlib.contextmanager
def _preserve_file_mode(path: str) -> Iterator[None]:
    """CONFIG REWRITE applies mode 0644 minus the umask, though the file may hold passwords."""
    try:
        mode = stat.S_IMODE(os.stat(path).st_mode)
    except OSError:  # the server is in a container, or this user is not root
        mode = None
    yield
    if mode is not None:
        with contextlib.suppress(OSError):
            os.chmod(path, mode)
