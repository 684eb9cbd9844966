"""Connect to one Redis, a Sentinel group or a cluster, as the store's URL says."""

from typing import Any
from urllib.parse import SplitResult, urlsplit

from redis import ConnectionPool, Redis, RedisCluster, RedisError, Sentinel
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.connection import parse_url
from redis.retry import Retry

from bayesmilter.errors import ConfigError
from bayesmilter.helper import read_secret
from bayesmilter.settings import Address, StoreSettings, is_loopback
from bayesmilter.tls import EXCLUDED_VERIFY_FLAGS


class Server:
    """Parses the URL at once, and connects only when asked."""

    def __init__(self, settings: StoreSettings) -> None:
        try:
            # urlsplit refuses a list of IPv6 addresses, and brackets in a password.
            url = urlsplit(settings.url.replace("[", "%5B").replace("]", "%5D"))
            scheme, _, self.topology = url.scheme.partition("+")
            credentials, at, hosts = url.netloc.rpartition("@")
            hosts = hosts.replace("%5B", "[").replace("%5D", "]")
            _check_password_is_encoded(url)
            self.name = f"{url.scheme}://{hosts}{url.path}"
            if self.topology not in (("",) if scheme == "unix" else ("", "sentinel", "cluster")):
                raise ValueError(self.topology)
            path = url.path
            if self.topology:
                self._nodes = [Address.parse(host) for host in hosts.split(",")]
                for node in self._nodes:
                    node.host.encode("idna")  # as getaddrinfo will
                self._group, _, path = path.strip("/").partition("/")
                hosts, path = "seed", f"/{path}"
            self._url = f"{scheme}://{credentials}{at}{hosts}{path}?{url.query}"
            self._from_url = parse_url(self._url)
            self._from_url.get("host", "").encode("idna")
            _check_query_options(self._from_url)
        except ValueError:
            raise ConfigError(
                "the store URL is not understood; see docs/configuration.md"
            ) from None
        host = self._from_url.get("host", "localhost")  # absent for a Unix socket
        self.is_local = not self.topology and is_loopback(host)
        self._options: dict[str, Any] = {
            "socket_timeout": settings.timeout_seconds,
            "socket_connect_timeout": settings.timeout_seconds,
            # The library's own retries can apply a write twice; ours check the head first.
            "retry": Retry(NoBackoff(), 0),
            "protocol": 2,
        }
        if scheme == "rediss":
            self._options["ssl_exclude_verify_flags"] = [EXCLUDED_VERIFY_FLAGS]
        password_file = settings.password_file
        self._password = read_secret(password_file, allow_empty=True) if password_file else None

    def connect(self, node_address: Address | None = None) -> Any:
        """With `node_address`, connect to that one server of a Sentinel group or a cluster."""
        options: dict[str, Any] = self._options | (
            {"password": self._password} if self._password else {}
        )
        if not self.topology:
            return Redis.from_url(self._url, **options)
        options |= self._from_url
        del options["host"]
        secure: dict[str, Any] = {"ssl": True} if options.pop("connection_class", None) else {}
        sentinel_password = options.pop("sentinel_password", None)
        if node_address:
            return Redis(host=node_address.host, port=node_address.port, **secure, **options)
        if self.topology == "cluster":
            nodes = [ClusterNode(*node) for node in self._nodes]
            return RedisCluster(startup_nodes=nodes, **secure, **options)
        for_sentinels = {k: v for k, v in options.items() if k.startswith("ssl")} | self._options
        for_sentinels["password"] = sentinel_password
        sentinel = Sentinel(self._nodes, sentinel_kwargs=for_sentinels | secure)
        return sentinel.master_for(self._group, **secure, **options)


def _check_password_is_encoded(url: SplitResult) -> None:
    """An unencoded delimiter would make part of the password the host, which errors show."""
    if url.scheme == "unix":
        is_split = ":" in url.netloc.rpartition("@")[2] or (url.username and "@/" in url.path)
    else:
        is_split = "@" in url.path
    query_names = (option.partition("=")[0] for option in url.query.split("&"))
    if is_split or "@" in url.fragment or any("@" in name for name in query_names):
        raise ConfigError(
            "the store URL's password contains /, ? or #; percent-encode it, or use "
            "[store] password_file"
        )


def _check_query_options(options: dict[str, Any]) -> None:
    """Create a connection object, which validates `options` and does not connect."""
    options = {name: value for name, value in options.items() if name != "sentinel_password"}
    try:
        ConnectionPool(**options).make_connection()
        is_valid = "decode_responses" not in options
    except TypeError, ValueError, AttributeError, RedisError:
        is_valid = False
    if not is_valid:
        raise ConfigError(
            "the store URL has an option after ? that is unknown or invalid (ssl_ options need "
            "rediss://); see docs/operations.md"
        )
