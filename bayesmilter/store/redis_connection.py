"""Commands to Redis that outlast a restart or a failover, and fail with a cause and a cure."""

import re
import time
from collections.abc import Callable, Iterator
from typing import Any

from redis import exceptions

from bayesmilter.errors import ConfigError, StoreDamagedError, StoreError
from bayesmilter.settings import Address, StoreSettings
from bayesmilter.store.redis_client import Server

type ServerInfo = dict[str, Any]

_FAILOVER_SECONDS = 20
_REPLICA_SECONDS = 1.5
_TOPOLOGY_SECONDS = 30  # how soon a cluster's new replica is noticed
_AOF_TIMEOUT_SECONDS = 5  # Redis postpones an AOF write for up to 2 seconds
_AOF_POLL_INTERVAL_SECONDS = 0.002
_SHARDS = 16
# WAIT covers only this connection's writes, so there has to be one, even if nothing has changed.
_TOUCH = "redis.pcall('SET', KEYS[1], '', 'EX', 60)"
_PASSING = (
    exceptions.ConnectionError,
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.AskError,
    exceptions.TryAgainError,
    exceptions.ClusterError,
    exceptions.RedisClusterException,
)


class RedisFullError(StoreError):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"Redis at {name} is full; raise its maxmemory, or lower "
            "[store] max_megabytes and run `bayesmilter rebuild`"
        )


class Connection:
    """Keys that start with the same one of `shards` lie on the same node of a cluster."""

    def __init__(self, settings: StoreSettings) -> None:
        self._server = Server(settings)
        self._client: Any = None
        self._connections = 0  # that have been made
        self._topology_at = 0.0
        self._has_had_replica = False
        # The reply to WAIT has to come before the socket times out.
        self._replica_ms = int(1000 * min(_REPLICA_SECONDS, settings.timeout_seconds / 2))
        self.name, self.topology = self._server.name, self._server.topology
        self.is_local = self._server.is_local
        self.home = f"{{{settings.prefix}}}"
        spread = [f"{{{settings.prefix}:{number}}}" for number in range(_SHARDS)]
        self.shards = spread if self.topology == "cluster" else [self.home]

    def eval(self, script: str, keys: list[str], arguments: list[Any]) -> Any:
        """Not EVALSHA: the scripts are short, and no restart or failover can lose them."""
        return self.call(lambda redis: redis.eval(script, len(keys), *keys, *arguments))

    def eval_safely(self, script: str, keys: list[str], arguments: list[Any]) -> Any:
        """Run `script`, and return once neither a killed Redis nor a failover can lose its writes.

        Waits for the append-only file (AOF), if that is enabled, and then for a replica. Sentinel
        needs a replica. A cluster's shard that has none cannot fail over, and is not waited for.
        Raises `StoreError` if either wait times out.
        """
        touched = f"{keys[0].partition('}')[0]}}}:touched"

        def write_and_wait(redis: Any) -> Any:
            needs_replica = self.topology == "sentinel" or (
                self.topology == "cluster" and self._has_replica(redis, touched)
            )
            # On one connection, a restart between the write and the waits raises ConnectionError.
            with self.node_of(redis, touched).client() as node:
                result = node.eval(script, len(keys), *keys, *arguments)
                self._wait_for_aof_write(node)
                if not needs_replica:
                    return result, 1
                node.eval(_TOUCH, 1, touched)
                return result, node.wait(1, self._replica_ms)

        # A replica that was there a moment ago may be in the middle of a failover.
        is_likely = self._has_had_replica or self.topology == "cluster"
        deadline = time.monotonic() + (_FAILOVER_SECONDS if is_likely else _REPLICA_SECONDS)
        while True:
            result, replicas = self.call(write_and_wait)
            self._has_had_replica = replicas > 0
            if replicas:
                return result
            self.call(self._ask_again_who_leads)
            if time.monotonic() > deadline:
                raise StoreError(
                    f"no replica of Redis at {self.name} has confirmed the write, so a failover "
                    "would lose it; start a replica, and try again"
                )

    def _wait_for_aof_write(self, node: Any) -> None:
        """Wait until `node` has moved the commands that it acknowledged from memory to its AOF.

        With `appendfsync everysec`, Redis replies before the write while an fsync is in progress.
        WAITAOF needs Redis 7.2, and would also wait for the next fsync.
        """
        try:
            initial_status = status = node.info("persistence")
        except exceptions.ResponseError:  # an ACL forbids INFO
            return
        deadline = time.monotonic() + _AOF_TIMEOUT_SECONDS
        # Other clients may keep refilling the buffer, so a successful write also ends the wait.
        while status.get("aof_buffer_length") and (
            status["aof_last_write_status"] != "ok"
            or status["aof_current_size"] <= initial_status["aof_current_size"]
        ):
            if time.monotonic() > deadline:
                raise StoreError(
                    f"Redis at {self.name} did not write its append-only file within "
                    f"{_AOF_TIMEOUT_SECONDS} s; check its disk and its log, and try again"
                )
            time.sleep(_AOF_POLL_INTERVAL_SECONDS)
            status = node.info("persistence")

    def scan(self, key: str, pattern: bytes, page: int) -> Iterator[tuple[bytes, bytes]]:
        """A hash. A cursor means nothing to another server, so after a failure it starts over."""
        cursor, connection = 0, self._connections

        def next_page(redis: Any) -> Any:
            return redis.hscan(key, cursor * (connection == self._connections), pattern, page)

        while True:
            cursor, fields = self.call(next_page)
            connection = self._connections
            yield from fields.items()
            if not cursor:
                return

    def _has_replica(self, cluster: Any, key: str) -> bool:
        if time.monotonic() > self._topology_at + _TOPOLOGY_SECONDS:
            self._ask_again_who_leads(cluster)
        return cluster.get_node_from_key(key, replica=True) is not None

    def _ask_again_who_leads(self, redis: Any) -> None:
        if self.topology == "cluster":
            redis.nodes_manager.initialize()
            self._topology_at = time.monotonic()
        else:
            redis.connection_pool.disconnect(inuse_connections=False)

    def node_of(self, redis: Any, key: str) -> Any:
        """Within `call`, the client for the one server that holds this key."""
        is_cluster = self.topology == "cluster"
        return redis.get_redis_connection(redis.get_node_from_key(key)) if is_cluster else redis

    def get_server_info(self, key: str) -> ServerInfo:
        """Return the INFO of the server that holds `key`, or {} if it refuses the command."""
        return self.call(lambda redis: _get_info(self.node_of(redis, key)))

    def get_all_server_info(self) -> dict[str, ServerInfo]:
        """Return the INFO of each master that holds our keys and of its replicas, by name."""
        if not self.topology:
            return {self.name: self.get_server_info(self.home)}

        def query_servers(redis: Any) -> dict[str, ServerInfo]:
            if self.topology == "sentinel":
                masters = {Address(*redis.connection_pool.get_master_address()): redis}
            else:
                nodes = map(redis.get_node_from_key, [self.home, *self.shards])
                masters = {
                    Address(node.host, node.port): redis.get_redis_connection(node)
                    for node in nodes
                }
            info_by_name = {}
            for master_address, master in masters.items():
                info = info_by_name[str(master_address)] = _get_info(master)
                for index in range(info.get("connected_slaves", 0)):
                    if replica := info.get(f"slave{index}"):
                        address = Address(replica["ip"], replica["port"])
                        info_by_name[str(address)] = self._get_replica_info(address)
            return info_by_name

        return self.call(query_servers)

    def _get_replica_info(self, address: Address) -> ServerInfo:
        """An unreachable replica does not make the store unavailable."""
        try:
            with self._server.connect(address) as replica:
                return _get_info(replica)
        except exceptions.RedisError:
            return {}

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def call[T](self, action: Callable[[Any], T]) -> T:
        """Try again once, or for as long as a failover takes. Every action can be repeated."""
        known_to_work = self._client is not None
        retry_seconds = _FAILOVER_SECONDS if self.topology and known_to_work else 0
        deadline = time.monotonic() + retry_seconds
        while True:
            try:
                if not (client := self._client):
                    client = self._client = self._server.connect()
                    self._connections += 1
                    self._topology_at = time.monotonic()
                return action(client)
            except (exceptions.AuthenticationError, exceptions.NoPermissionError) as error:
                raise ConfigError(
                    f"Redis at {self.name} refused us: {error}; check the password and the ACL"
                ) from None
            except exceptions.OutOfMemoryError:
                raise RedisFullError(self.name) from None
            except (exceptions.RedisError, exceptions.RedisClusterException) as error:
                if re.match(r"unknown command\W+AUTH", str(error), re.I):  # quotes the password
                    raise ConfigError(
                        f"{self.name} has no AUTH command; remove the password, or correct the URL"
                    ) from None
                if "WRONGTYPE" in str(error):
                    raise StoreDamagedError("a Redis key of the wrong type") from None
                if isinstance(error, exceptions.MovedError) and self.topology != "cluster":
                    raise ConfigError(
                        f"{self.name} is part of a cluster; use redis+cluster://"
                    ) from None
                self._client = None
                if not (
                    isinstance(error, _PASSING) and (known_to_work or time.monotonic() < deadline)
                ):
                    raise StoreError(
                        f"cannot use Redis at {self.name}: {str(error).rstrip('.')}; "
                        "start it, or correct [store] url"
                    ) from None
                known_to_work = False
                time.sleep(0.25 if retry_seconds else 0)


def _get_info(server: Any) -> ServerInfo:
    try:
        return dict(server.info())
    except exceptions.ResponseError:  # forbidden by an ACL, or renamed
        return {}
