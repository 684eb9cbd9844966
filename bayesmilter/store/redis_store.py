"""The Redis store. On a cluster the model lies on one node, and people's records spread over all.

Large values travel in pieces and are swapped in by renaming, so no command holds Redis for long.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import methodcaller
from typing import Any
from zlib import crc32

from bayesmilter.errors import StoreError
from bayesmilter.settings import StoreSettings
from bayesmilter.store.contract import ALL_CHANGED, Contents, Store
from bayesmilter.store.redis_connection import Connection, ServerInfo
from bayesmilter.store.redis_history import RedisHistory
from bayesmilter.store.redis_persistence import find_persistence_problems

_PIECE_BYTES = (1 << 20) - 64  # with its header, Redis would round a whole MiB up by a quarter
_PAGE = 400
_STAGING_SECONDS = 600

# KEYS[1] is the head, ARGV[1] the head expected and ARGV[2] the new one. If the new one is there
# already, this is a second try after a lost reply.
_IF_UNMOVED = """
local head = redis.call('GET', KEYS[1]) or ''
if head == ARGV[2] then return 1 end
if head ~= ARGV[1] then return 0 end
"""
# A full Redis refuses a script's first write unless it frees memory, and none after that. So a
# commit is whole or absent, and one that only forgets still passes.
# A failing script is not rolled back, so HLEN checks the journal's type before the first write.
_COMMIT = f"""{_IF_UNMOVED}
redis.call('HLEN', KEYS[3])
for i = 5, #ARGV, 2 do
    if ARGV[i + 1] == '' then redis.call('HDEL', KEYS[2], ARGV[i])
    else redis.call('HSET', KEYS[2], ARGV[i], ARGV[i + 1]) end
end
redis.call('HSET', KEYS[3], ARGV[3], ARGV[4])
redis.call('SET', KEYS[1], ARGV[2])
return 1
"""
# From KEYS[3] on come pairs of a staged key and the key that it replaces, and from ARGV[5] on the
# length that each staged key should have.
_SWAP = f"""{_IF_UNMOVED}
redis.call('HLEN', KEYS[2])
for i = 3, #KEYS, 2 do
    if redis.call('HLEN', KEYS[i]) ~= tonumber(ARGV[(i + 7) / 2]) then return 0 end
end
for i = 3, #KEYS, 2 do
    redis.call('UNLINK', KEYS[i + 1])
    if redis.call('PERSIST', KEYS[i]) == 1 then redis.call('RENAME', KEYS[i], KEYS[i + 1]) end
end
for number = tonumber(ARGV[3]), tonumber(ARGV[4]) - 1 do redis.call('HDEL', KEYS[2], number) end
redis.call('SET', KEYS[1], ARGV[2])
return 1
"""
_STAGE = """
redis.call('HSET', KEYS[1], unpack(ARGV, 2))
return redis.call('EXPIRE', KEYS[1], ARGV[1])
"""
_PUT_NOTE = """
local note = redis.call('HGET', KEYS[1], ARGV[1]) or ''
if note ~= ARGV[2] and note ~= ARGV[3] then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
return 1
"""
# From ARGV[2] on come a key, the record expected and the new one. One that shrinks is deleted
# first, so that a full Redis still lets it pass.
_PUT_PEOPLE = """
for i = 2, #ARGV, 3 do
    local record = redis.call('HGET', KEYS[1], ARGV[i]) or ''
    if record ~= ARGV[i + 1] and record ~= ARGV[i + 2] then return 0 end
end
local last = redis.call('ZRANGE', KEYS[2], -1, -1, 'WITHSCORES')[2] or 0
local number = math.max(tonumber(last) + 1, tonumber(ARGV[1]))
for i = 2, #ARGV, 3 do
    if #ARGV[i + 2] < #ARGV[i + 1] then redis.call('HDEL', KEYS[1], ARGV[i]) end
    if ARGV[i + 2] ~= '' then redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 2]) end
    redis.call('ZADD', KEYS[2], string.format('%.0f', number), ARGV[i])
    number = number + 1
end
return 1
"""
_PROBE_WRITE = "redis.call('SET', KEYS[1], '') return redis.call('UNLINK', KEYS[1])"
# KEYS hold each daemon's news, and when those expire. ARGV has a daemon's, if one is announcing.
_ANNOUNCE = """
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
for _, daemon in ipairs(redis.call('ZRANGEBYSCORE', KEYS[2], 0, now)) do
    redis.call('HDEL', KEYS[1], daemon)
    redis.call('ZREM', KEYS[2], daemon)
end
if ARGV[1] then
    redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
    redis.call('ZADD', KEYS[2], now + ARGV[3], ARGV[1])
end
return redis.call('HGETALL', KEYS[1])
"""

_Field = tuple[str, bytes, bytes]  # a hash's key, and a name and a value in it


@dataclass
class _Staged:
    key: str
    length: int = 0


class RedisStore(Store):
    history: RedisHistory

    def __init__(self, settings: StoreSettings) -> None:
        self._redis = Connection(settings)
        self._call = self._redis.call
        self.history = RedisHistory(self._redis)
        self.name = self._redis.name
        self._head, self._lessons, self._journal, self._snapshot, self._notes, self._daemons = (
            f"{self._redis.home}:{part}"
            for part in ("head", "lessons", "journal", "snapshot", "notes", "daemons")
        )
        self._people = [f"{shard}:people" for shard in self._redis.shards]
        self.people_shards = len(self._people)

    def head(self) -> bytes:
        return self._call(lambda redis: redis.get(self._head)) or b""

    def lessons(self, identities: Sequence[bytes]) -> list[bytes | None]:
        return self._call(lambda redis: list(redis.hmget(self._lessons, identities)))

    def has_lessons(self) -> bool:
        return bool(self._call(lambda redis: redis.exists(self._lessons)))

    def scan_lessons(self) -> Iterator[tuple[bytes, bytes]]:
        return self._redis.scan(self._lessons, b"*", _PAGE)

    def commit(
        self,
        expected: bytes,
        head: bytes,
        lessons: dict[bytes, bytes | None],
        number: int,
        entry: bytes,
    ) -> bool:
        pairs = [part or b"" for pair in lessons.items() for part in pair]
        keys = [self._head, self._lessons, self._journal]
        return self._write(_COMMIT, keys, [expected, head, number, entry, *pairs])

    def entry(self, number: int) -> bytes | None:
        return self._field(self._journal, b"%d" % number) or None

    def snapshot(self) -> bytes:
        while True:
            # Each piece's name carries its snapshot's stamp, so two snapshots cannot mix.
            names = sorted(self._call(lambda redis: redis.hkeys(self._snapshot)))
            pieces = [self._call(methodcaller("hget", self._snapshot, name)) for name in names]
            if None not in pieces:
                return b"".join(pieces)

    def publish(self, expected: bytes, head: bytes, snapshot: bytes, obsolete: range) -> bool:
        with self._staged([self._snapshot], self._pieces(snapshot)) as staged:
            return self._swap(self._head, expected, head, staged, obsolete)

    def note(self, key: bytes) -> bytes:
        return self._field(self._notes, key)

    def put_note(self, key: bytes, expected: bytes, value: bytes) -> bool:
        return self._write(_PUT_NOTE, [self._notes], [key, expected, value])

    def scan_notes(self) -> Iterator[tuple[bytes, bytes]]:
        return self._redis.scan(self._notes, b"*", 20)

    def people(self, keys: Sequence[bytes]) -> list[bytes]:
        found: dict[bytes, bytes | None] = {}
        for shard, own in self._by_shard(keys).items():
            found.update(zip(own, self._call(methodcaller("hmget", shard, own)), strict=True))
        return [found[key] or b"" for key in keys]

    def put_people(self, changes: Mapping[bytes, tuple[bytes, bytes]]) -> bool:
        by_shard = self._by_shard(changes).items()
        done = [
            self._put_people(shard, {key: changes[key] for key in own}) for shard, own in by_shard
        ]
        return all(done)

    def people_changes(self, shard: int, since: int | None) -> list[tuple[int, bytes]]:
        key = f"{self._people[shard]}-changes"
        ends = ("zrange", key, -1, -1) if since is None else ("zrangebyscore", key, since, "+inf")
        found = self._call(methodcaller(*ends, withscores=True))
        return [(int(number), key) for key, number in found]

    def scan_people(self, letter: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        for shard in self._people:
            yield from self._redis.scan(shard, letter + b"*", 100)

    def announce(self, daemon: bytes, news: bytes, seconds: float) -> dict[bytes, bytes]:
        return self._announce([daemon, news, seconds])

    def announcements(self) -> dict[bytes, bytes]:
        return self._announce([])

    def replace(self, expected: bytes, contents: Contents) -> bool:
        """On a cluster, the people's shards follow the model, one by one."""
        fields = chain(
            self._pieces(contents.snapshot),
            ((self._lessons, *pair) for pair in contents.lessons),
            ((self._notes, *pair) for pair in contents.notes),
            ((self._shard_of(pair[0]), *pair) for pair in contents.people),
        )
        people = [key for shard in self._people for key in (shard, f"{shard}-changes")]
        keys = [self._snapshot, self._lessons, self._notes, self._journal, *people]
        with self._staged(keys, fields) as staged:
            if not self._swap(self._head, expected, contents.head, staged):
                return False
            for shard in self._people if self.people_shards > 1 else ():
                last = self._call(methodcaller("get", f"{shard}-restored")) or b""
                if not self._swap(f"{shard}-restored", last, os.urandom(8), staged):
                    raise StoreError("a failover cut the restore short; run it again, with --force")
                self._put_people(shard, {ALL_CHANGED: (b"", b"")})
        return True

    def probe_write(self) -> None:
        self._write(_PROBE_WRITE, [f"{self._redis.home}:write-probe"], [])

    def find_invalid_keys(self) -> list[str]:
        expected_types = {self._head: "string", f"{self._daemons}-until": "zset"}
        hash_keys = self._lessons, self._journal, self._snapshot, self._notes, self._daemons
        expected_types |= dict.fromkeys([*hash_keys, *self._people], "hash")
        expected_types |= {f"{shard}-changes": "zset" for shard in self._people}
        return [
            key
            for key, expected_type in (expected_types | self.history.get_key_types()).items()
            if self._call(methodcaller("type", key)).decode() not in (expected_type, "none")
        ]

    def delete_invalid_keys(self) -> list[str]:
        keys = self.find_invalid_keys()
        for key in keys:
            self._call(methodcaller("unlink", key))
        return keys

    def risks(self) -> list[str]:
        return [
            f"Redis at {name} {problem}"
            for name, info in self._redis.get_all_server_info().items()
            for problem in self._find_server_problems(info)
        ]

    def _find_server_problems(self, info: ServerInfo) -> Iterator[str]:
        if not info:
            yield (
                "does not answer INFO, so its persistence and eviction policy are unknown; "
                "add +info to the user's ACL"
            )
            return
        yield from find_persistence_problems(info, self._redis.is_local)
        if info.get("maxmemory_policy", "").startswith("allkeys"):
            yield "may evict the model; set maxmemory-policy noeviction"
        is_sentinel_master = self._redis.topology == "sentinel" and info["role"] == "master"
        if is_sentinel_master and not info["connected_slaves"]:
            yield "has no replica, so learning waits; start one"
        if 0 < 0.9 * info.get("maxmemory", 0) < info.get("used_memory", 0):
            yield "is nearly full; raise maxmemory or lower [store] max_megabytes"

    def wait_until_durable(self, people: Sequence[bytes] = ()) -> None:
        for key in self._by_shard(people) or [self._head]:
            self._write("return 1", [key], [])

    def close(self) -> None:
        self._redis.close()

    def _field(self, key: str, name: bytes) -> bytes:
        return self._call(lambda redis: redis.hget(key, name)) or b""

    def _shard_of(self, record: bytes) -> str:
        return self._people[crc32(record) % self.people_shards]

    def _by_shard(self, records: Iterable[bytes]) -> dict[str, list[bytes]]:
        grouped = defaultdict(list)
        for record in records:
            grouped[self._shard_of(record)].append(record)
        return grouped

    def _put_people(self, shard: str, changes: Mapping[bytes, tuple[bytes, bytes]]) -> bool:
        triples = [part for key, pair in changes.items() for part in (key, *pair)]
        keys = [shard, f"{shard}-changes"]
        return self._write(_PUT_PEOPLE, keys, [time.time_ns() // 1_000_000, *triples])

    def _announce(self, arguments: list[Any]) -> dict[bytes, bytes]:
        found = self._eval(_ANNOUNCE, [self._daemons, f"{self._daemons}-until"], arguments)
        return dict(zip(found[::2], found[1::2], strict=True))

    def _pieces(self, snapshot: bytes) -> Iterator[_Field]:
        stamp = os.urandom(8).hex().encode()
        for start in range(0, len(snapshot), _PIECE_BYTES):
            name = b"%s:%012d" % (stamp, start)
            yield self._snapshot, name, snapshot[start : start + _PIECE_BYTES]

    @contextmanager
    def _staged(self, keys: list[str], fields: Iterable[_Field]) -> Iterator[dict[str, _Staged]]:
        """New contents for these keys, under other names until they are swapped in."""
        staged = {key: _Staged(f"{key}:{os.urandom(8).hex()}") for key in keys}
        try:
            for page in _pages(fields):
                for key, parts in page.items():
                    self._eval(_STAGE, [staged[key].key], [_STAGING_SECONDS, *parts])
                    staged[key].length += len(parts) // 2
            yield staged
        finally:
            self._call(lambda redis: redis.unlink(*(each.key for each in staged.values())))

    def _swap(
        self,
        guard: str,
        expected: bytes,
        new: bytes,
        staged: dict[str, _Staged],
        obsolete: range = range(0),
    ) -> bool:
        """Those that share the hash tag of `guard`, if that is as expected."""
        tag = guard.partition("}")[0] + "}"
        own = {key: each for key, each in staged.items() if key.startswith(tag)}
        keys = [guard, f"{tag}:journal", *(k for key in own for k in (own[key].key, key))]
        lengths = [each.length for each in own.values()]
        return self._write(_SWAP, keys, [expected, new, obsolete.start, obsolete.stop, *lengths])

    def _write(self, script: str, keys: list[str], arguments: list[Any]) -> bool:
        write = partial(self._redis.eval_safely, script, keys, arguments)
        return bool(self.history.giving_way(write))

    def _eval(self, script: str, keys: list[str], arguments: list[Any]) -> Any:
        return self.history.giving_way(partial(self._redis.eval, script, keys, arguments))


def _pages(fields: Iterable[_Field]) -> Iterator[dict[str, list[bytes]]]:
    """By key, each name and value."""
    page: dict[str, list[bytes]] = defaultdict(list)
    size = count = 0
    for key, name, value in fields:
        page[key] += name, value
        size, count = size + len(value), count + 1
        if size >= _PIECE_BYTES or count == _PAGE:
            yield page
            page, size, count = defaultdict(list), 0, 0
    yield page
