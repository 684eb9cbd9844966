"""The history in Redis. In each shard a table is a hash of rows, and a sorted set of terms and ids.

A stored row starts with its terms, so that it can be taken out of the index without being decoded.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

from bayesmilter.store.history_contract import (
    EVERY_ROW,
    LAST_ID,
    TABLES,
    Counts,
    Found,
    HistoryStore,
    Row,
    Table,
)
from bayesmilter.store.redis_connection import Connection, RedisFullError

_PAGE = 250
_SHARE_OF_MAXMEMORY = 0.7  # a refit needs room for a second snapshot, and a bulk run for a journal
_GIVEN_UP_BYTES = 4 << 20
_PLACE = struct.Struct(">IQ")  # a term and an id

# KEYS are the rows and the index. One of them is useless if Redis has evicted the other.
_COMMON = """
if redis.call('EXISTS', KEYS[1], KEYS[2]) == 1 then redis.call('UNLINK', KEYS[1], KEYS[2]) end
local function places(id, row)
    local found = {'\\0\\0\\0\\0' .. id} -- EVERY_ROW comes first, even in a corrupt row
    for at = 6, 4 * (row:byte(1) or 0), 4 do found[#found + 1] = row:sub(at, at + 3) .. id end
    return found
end
local function size(row) return #row * 1.125 + 80 + 110 * (row:byte(1) or 0) end
local function add(key, name, amount) -- a corrupt counter starts again
    if type(redis.pcall('HINCRBY', key, name, amount)) == 'table' then
        redis.call('HSET', key, name, amount)
    end
end
local function count(first)
    for i = first, #ARGV, 3 do
        add(KEYS[tonumber(ARGV[i])], ARGV[i + 1], ARGV[i + 2])
    end
end
"""
# ARGV holds the lifetime, the number of rows, each id and row, and then the counts.
_ADD = f"""{_COMMON}
if redis.call('HEXISTS', KEYS[1], ARGV[3]) == 1 then return end
local last, bytes, index = 2 + 2 * ARGV[2], 0, {{}}
redis.call('HSET', KEYS[1], unpack(ARGV, 3, last))
for i = 3, last, 2 do
    bytes = bytes + math.floor(size(ARGV[i + 1]))
    for _, place in ipairs(places(ARGV[i], ARGV[i + 1])) do
        index[#index + 1] = '0'
        index[#index + 1] = place
    end
end
redis.call('ZADD', KEYS[2], unpack(index))
add(KEYS[1], 'size', bytes)
count(last + 1)
for _, key in ipairs(KEYS) do
    if not key:find(':0$') then redis.call('EXPIRE', key, ARGV[1]) end
end
"""
# ARGV holds the id, the value expected and the new one, and then the counts.
_CHANGE = f"""{_COMMON}
local row = redis.call('HGET', KEYS[1], ARGV[1])
if not row then return 0 end
local terms = row:sub(1, 1 + 4 * row:byte(1))
if row ~= terms .. ARGV[2] then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], terms .. ARGV[3])
add(KEYS[1], 'size', math.floor(size(terms .. ARGV[3])) - math.floor(size(row)))
count(4)
return 1
"""
_REMOVE = f"""{_COMMON}
for _, id in ipairs(ARGV) do
    local row = redis.call('HGET', KEYS[1], id)
    redis.call('ZREM', KEYS[2], unpack(places(id, row or '')))
    if row then
        redis.call('HDEL', KEYS[1], id)
        add(KEYS[1], 'size', -math.floor(size(row)))
    end
end
if redis.call('EXISTS', KEYS[2]) == 0 then redis.call('DEL', KEYS[1]) end
"""
# ARGV holds how many are wanted, and then the two ends of each range.
_NEWEST = """
local found = {}
for i = 2, #ARGV, 2 do
    local places = redis.call('ZREVRANGEBYLEX', KEYS[1], ARGV[i], ARGV[i + 1], 'LIMIT', 0, ARGV[1])
    found[#found + 1] = table.concat(places)
end
return table.concat(found)
"""


class RedisHistory(HistoryStore):
    def __init__(self, redis: Connection) -> None:
        self._redis = redis

    def add(self, table: Table, rows: Sequence[Row], seconds: int) -> None:
        for shard, page in self._by_shard((row.id, row) for row in rows):
            pairs: list[bytes] = []
            for id_, terms, value, _ in page:
                head = struct.pack(f">B{len(terms) + 1}I", len(terms) + 1, EVERY_ROW, *terms)
                pairs += id_.to_bytes(8), head + value
            counts = Counter([name for row in page for name in row.counts])
            self._counting(_ADD, shard, table, [seconds, len(page), *pairs], counts)

    def newest(self, table: Table, terms: Sequence[int], ids: range, most: int) -> Found:
        ranges = [(_edge(b"(", term, ids.stop), _edge(b"[", term, ids.start)) for term in terms]
        places = b"".join(
            self._redis.eval(_NEWEST, _keys(shard, table)[1:], [most, *sum(page, ())])
            for shard in self._redis.shards
            for page in _pages(ranges)
        )
        wanted = sorted({id_ for _, id_ in _PLACE.iter_unpack(places)}, reverse=True)[:most]
        found = []
        for shard, page in self._by_shard(zip(wanted, wanted, strict=True)):
            rows = self._command("hmget", _keys(shard, table)[0], [id_.to_bytes(8) for id_ in page])
            found += [
                (id_, row and row[1 + 4 * row[0] :])
                for id_, row in zip(page, rows, strict=True)
                if row is not None
            ]
        return sorted(found, reverse=True)

    def change(self, id_: int, expected: bytes, value: bytes, counts: Counts) -> bool:
        arguments = [id_.to_bytes(8), expected, value]
        return bool(self._counting(_CHANGE, self._shard_of(id_), "entries", arguments, counts))

    def remove(self, table: Table, ids: Sequence[int]) -> None:
        for shard, page in self._by_shard((id_, id_.to_bytes(8)) for id_ in ids):
            self._redis.eval(_REMOVE, _keys(shard, table), page)

    def oldest(self, table: Table, below: int, most: int) -> list[int]:
        ends = b"-", _edge(b"(", EVERY_ROW, below)
        places = b"".join(
            place
            for shard in self._redis.shards
            for place in self._command("zrangebylex", _keys(shard, table)[1], *ends, 0, most)
        )
        return sorted(id_ for _, id_ in _PLACE.iter_unpack(places))[:most]

    def size(self, table: Table) -> int:
        rows = (_keys(shard, table)[0] for shard in self._redis.shards)
        return sum(_parse_counter(self._command("hget", key, "size") or b"") for key in rows)

    def room(self) -> float:
        info = self._redis.get_server_info(self._redis.home)
        if not info.get("maxmemory"):
            return float("inf")
        return float(_SHARE_OF_MAXMEMORY * info["maxmemory"] - info["used_memory"])

    def get_key_types(self) -> dict[str, str]:
        """Return the Redis type of each key that does not expire by date."""
        key_types = dict.fromkeys(self._sheet_keys(0), "hash")
        for shard, table in product(self._redis.shards, TABLES):
            key_types.update(zip(_keys(shard, table), ("hash", "zset"), strict=True))
        return key_types

    def giving_way[T](self, write: Callable[[], T]) -> T:
        """If Redis refuses a write for lack of memory, the oldest of the history makes room."""
        while True:
            try:
                return write()
            except RedisFullError:
                if not self._give_way():
                    raise

    def _give_way(self) -> bool:
        before = sum(map(self.size, TABLES))
        for table in reversed(TABLES):
            while before - sum(map(self.size, TABLES)) < _GIVEN_UP_BYTES * len(self._redis.shards):
                if not (ids := self.oldest(table, LAST_ID, _PAGE)):
                    break
                self.remove(table, ids)
        return sum(map(self.size, TABLES)) < before

    def counters(self, sheet: int) -> dict[str, int]:
        def scan(redis: Any) -> dict[str, int]:
            totals: dict[str, int] = defaultdict(int)
            for key in self._sheet_keys(sheet):
                for name, count in dict(redis.hscan_iter(key, count=5000)).items():
                    totals[name.decode()] += _parse_counter(count)
            return totals

        return self._redis.call(scan)

    def counters_in(self, sheet: int) -> int:
        return sum(self._command("hlen", key) for key in self._sheet_keys(sheet))

    def remove_counters(self, sheet: int, names: Sequence[str]) -> None:
        for key in self._sheet_keys(sheet):
            for page in _pages(names):
                self._command("hdel", key, *page)

    def remove_sheets(self, sheets: Sequence[int]) -> None:
        for shard in self._redis.shards if sheets else ():
            self._command("unlink", *(_sheet_key(shard, sheet) for sheet in sheets))

    def _counting(
        self, script: str, shard: str, table: Table, arguments: list[Any], counts: Counts
    ) -> Any:
        keys = _keys(shard, table)
        sheets = list({sheet for sheet, _ in counts})
        for (sheet, name), count in counts.items():
            arguments += len(keys) + 1 + sheets.index(sheet), name, count
        keys += [_sheet_key(shard, sheet) for sheet in sheets]
        return self.giving_way(partial(self._redis.eval, script, keys, arguments))

    def _command(self, name: str, *arguments: Any) -> Any:
        return self._redis.call(lambda redis: getattr(redis, name)(*arguments))

    def _shard_of(self, id_: int) -> str:
        return self._redis.shards[id_ % len(self._redis.shards)]

    def _by_shard[T](self, items: Iterable[tuple[int, T]]) -> Iterator[tuple[str, list[T]]]:
        grouped = defaultdict(list)
        for id_, item in items:
            grouped[self._shard_of(id_)].append(item)
        return ((shard, page) for shard, own in grouped.items() for page in _pages(own))

    def _sheet_keys(self, sheet: int) -> list[str]:
        return [_sheet_key(shard, sheet) for shard in self._redis.shards]


def _parse_counter(stored: bytes) -> int:
    """A corrupt counter counts as 0."""
    return int(stored) if stored.removeprefix(b"-").isdigit() and len(stored) < 20 else 0


def _keys(shard: str, table: Table) -> list[str]:
    return [f"{shard}:history:{table}", f"{shard}:history:{table}-index"]


def _sheet_key(shard: str, sheet: int) -> str:
    return f"{shard}:history:counters:{sheet}"


def _edge(bracket: bytes, term: int, id_: int) -> bytes:
    return bracket + _PLACE.pack(term, id_)


def _pages[T](items: Sequence[T]) -> Iterator[list[T]]:
    return (list(items[start : start + _PAGE]) for start in range(0, len(items), _PAGE))
