"""Each kind of stored value is corrupted in each way, and every command is run on the result."""

import gc
import io
import json
import os
import random
import sqlite3
import zlib
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from bayesmilter.cli.main import main
from bayesmilter.errors import StoreDamagedError
from bayesmilter.frames import join_frames, split_frames
from bayesmilter.lesson import SPAM
from bayesmilter.model.head import Head
from bayesmilter.model.records import decode_lesson
from bayesmilter.model.snapshot import decode_snapshot
from bayesmilter.store.history_contract import Row
from tests import mail
from tests.formats.fixtures import FormatFixture, connect_to_redis
from tests.kit import Site, send
from tests.servers.basics import free_port, wait_for
from tests.servers.daemon import Daemon, proxy_table

WRONG_JSON_VALUES = (None, "text", -1, 1e300, [], [None], {}, {"key": []})


@dataclass(frozen=True)
class Location:
    """Where one kind of value is stored."""

    sqlite_table: str
    redis_key: str
    key_prefix: bytes = b""


LOCATIONS = {
    "metadata": Location("state", "head", b"head"),
    "snapshot": Location("state", "snapshot", b"snapshot"),
    "journal": Location("journal", "journal"),
    "examples": Location("lessons", "lessons"),
    "sender records": Location("people", "people", b"p"),
    "lists": Location("people", "people", b"l"),
    "IMAP state": Location("notes", "notes"),
    "history": Location("entries", "history:entries"),
}


def truncate_value(stored, generator):
    return stored[: generator.randrange(1, len(stored)) | 1][:-2] or stored[:1]


def replace_with_garbage(stored, generator):
    return generator.randbytes(len(stored))


def change_json_type(stored, generator):
    """Give one field the wrong type if `stored` is or contains JSON; else return JSON."""
    if stored.startswith(b"\2x"):
        return b"\2" + zlib.compress(json.dumps([[None] * 4, {}, []]).encode())
    if stored[4:6] == b'{"':
        header, *arrays = split_frames(stored)
        return join_frames([change_json_type(header, generator), *arrays])
    if not stored.startswith(b'{"'):
        return b'{"key": []}'
    document = json.loads(stored)
    return json.dumps(document | {generator.choice(sorted(document)): [[None]]}).encode()


def corrupt_store(url, kind, corrupt_value):
    """Apply `corrupt_value` to the value of that `kind` with the highest key."""
    location = LOCATIONS[kind]
    if url.startswith("sqlite"):
        path, key_column = url.removeprefix("sqlite:///"), "key"
        if kind == "history":
            path, key_column = f"{path}.history", "id"
        with closing(sqlite3.connect(path)) as database, database:
            rows = database.execute(f"SELECT {key_column}, value FROM {location.sqlite_table}")
            key, stored = max(
                row for row in rows if kind == "history" or row[0].startswith(location.key_prefix)
            )
            update = f"UPDATE {location.sqlite_table} SET value = ? WHERE {key_column} = ?"
            database.execute(update, (corrupt_value(stored), key))
        return
    with connect_to_redis(url) as client:
        key = f"{{bayesmilter}}:{location.redis_key}"
        if kind == "metadata":
            client.set(key, corrupt_value(client.get(key)))
            return
        prefix = b"" if kind == "snapshot" else location.key_prefix
        fields = client.hgetall(key)
        field = max(name for name in fields if name.startswith(prefix) and name != b"size")
        client.hset(key, field, corrupt_value(fields[field]))


@pytest.fixture
def run_command(url, tmp_path, capsysbinary, monkeypatch):
    """Load a store with every kind of value. Commands run in-process, so a traceback fails."""
    fixture = FormatFixture(2)
    fixture.load_store(url)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "message").write_bytes(mail.spam("new"))

    def run_command(*arguments):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(mail.spam())))
        status = main(["--config", str(fixture.config_file), "--store", url, *arguments])
        output = b"".join(capsysbinary.readouterr()).decode()
        if arguments[0] == "doctor":  # only the findings on the stored data
            lines = (line for line in output.splitlines() if line.startswith("PROBLEM  "))
            return "\n".join(line for line in lines if "appendonly" not in line)
        return status, output

    gc_thresholds = gc.get_threshold()
    yield run_command
    gc.set_threshold(*gc_thresholds)


def assert_commands_fail_cleanly_and_rebuild_repairs(run_command, url, kind):
    assert "bayesmilter rebuild" in run_command("doctor")
    if kind in ("metadata", "snapshot", "journal"):
        assert "bayesmilter rebuild" in run_command("status")[1]
    for command in (
        "status",
        "check message --to anna@example.org",
        "lessons",
        "allow",
        "block --user anna@example.org",
        "history",
        "report",
        "dump backup",
    ):
        status, output = run_command(*command.split())
        assert status == os.EX_OK or "bayesmilter rebuild" in output, command
    assert mail.spam().decode()[-40:] in run_command("filter", "--to", "anna@example.org")[1]

    status, output = run_command("rebuild")
    if status:  # only if something cannot be recovered
        assert (kind in ("examples", "lists"), "--accept-loss" in output) == (True, True), output
        assert run_command("rebuild", "--accept-loss")[0] == os.EX_OK
    assert run_command("doctor") == ""
    assert "warning" not in run_command("status")[1]


def get_labels(url):
    return {key: (example.label, example.votes) for key, example in Site(url).lessons().items()}


@pytest.mark.parametrize(
    ("url", "corrupt_value"),
    [("sqlite", truncate_value), ("sqlite", change_json_type), ("redis", replace_with_garbage)],
    indirect=["url"],
)
@pytest.mark.parametrize("kind", LOCATIONS)
def test_a_corrupt_value_is_named_and_repaired(run_command, url, kind, corrupt_value):
    site = Site(url)
    original_labels, original_records = get_labels(url), site.records()
    generator = random.Random(kind)
    corrupt_store(url, kind, lambda stored: corrupt_value(stored, generator))
    assert_commands_fail_cleanly_and_rebuild_repairs(run_command, url, kind)
    lost_labels = original_labels.items() - get_labels(url).items()
    assert len(lost_labels) <= (kind == "examples")
    lost_records = original_records.items() - site.records().items()
    assert len(lost_records) == (kind in ("sender records", "lists"))


@pytest.mark.parametrize("kind", LOCATIONS)
def test_learning_and_list_edits_on_a_corrupt_store_succeed_or_name_the_remedy(
    run_command, url, kind
):
    corrupt_store(url, kind, lambda stored: stored[:-3])
    for command in (
        "learn --spam message --user anna@example.org",
        "allow kim@sender.example",
        "block kim@sender.example --user anna@example.org",
        "lessons --undo --user anna@example.org",
        "history --erase --all",
    ):
        status, output = run_command(*command.split())
        assert status == os.EX_OK or "bayesmilter rebuild" in output, command
    assert run_command("restore", "--force", str(FormatFixture(2).dump_file))[0] == os.EX_OK
    assert run_command("doctor") == ""


@pytest.mark.parametrize("url", ["redis"], indirect=True)
@pytest.mark.parametrize("kind", sorted(LOCATIONS.keys() - {"sender records"}))
def test_a_redis_key_of_the_wrong_type_is_named_and_repaired(run_command, url, redis, kind):
    key = f"{{bayesmilter}}:{LOCATIONS[kind].redis_key}"
    redis.client.delete(key)
    redis.client.rpush(key, "value")
    assert key in run_command("doctor")
    if kind == "examples":
        assert "--accept-loss" in run_command("rebuild")[1]
        assert run_command("rebuild", "--accept-loss")[0] == os.EX_OK
    else:
        assert_commands_fail_cleanly_and_rebuild_repairs(run_command, url, kind)
        assert len(Site(url).lessons()) >= 204


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("kind", "value"),
    [("metadata", "text"), ("metadata", None), ("examples", 7), ("lists", "text"), ("history", 7)],
)
def test_an_sqlite_value_that_is_not_a_blob_is_named_and_repaired(run_command, url, kind, value):
    corrupt_store(url, kind, lambda _: value)
    assert_commands_fail_cleanly_and_rebuild_repairs(run_command, url, kind)


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(("suffix", "offset"), [("", 16384), (".history", 0)])
def test_a_corrupt_sqlite_file_is_named(run_command, url, suffix, offset):
    path = Path(url.removeprefix("sqlite:///") + suffix)
    content = path.read_bytes()
    path.write_bytes(content[:offset].ljust(len(content), b"\xff"))
    assert f"{path} is corrupt" in run_command("doctor")
    assert run_command("rebuild")[0] == os.EX_CONFIG


def test_corrupt_history_counters_and_rows_do_not_stop_writes_or_removal(redis):
    history = Site(redis.url).store.history
    history.add("entries", [Row(1, [7], b"first", [(0, "judged")])], 60)
    redis.client.hset("{bayesmilter}:history:counters:0", "judged", "?")
    redis.client.hset("{bayesmilter}:history:entries", mapping={"size": "?", (1).to_bytes(8): ""})
    assert (history.counters(0), history.size("entries")) == ({"judged": 0}, 0)
    history.add("entries", [Row(2, [7], b"second", [(0, "judged")])], 60)
    history.remove("entries", [1])
    assert (history.counters(0), history.oldest("entries", 9, 9)) == ({"judged": 1}, [2])


def test_every_metadata_field_is_validated(site):
    document = json.loads(site.store.head())
    for name, original in document.items():
        for value in WRONG_JSON_VALUES:
            is_number = {type(value), type(original)} <= {int, float}
            if type(value) is not type(original) and not is_number:
                with pytest.raises(StoreDamagedError, match="corrupt metadata"):
                    Head.decode(json.dumps(document | {name: value}).encode())
    for value in (*WRONG_JSON_VALUES, document | {"settings": [64, "unknown", 10]}):
        with pytest.raises(StoreDamagedError, match="corrupt metadata"):
            Head.decode(json.dumps(value).encode())


def test_a_mutated_example_or_snapshot_is_rejected_or_usable(site):
    generator = random.Random(0)

    def mutate_bytes(stored):
        start = generator.randrange(len(stored))
        end = generator.choice([start + 1, start + 8, len(stored)])
        return stored[:start] + generator.randbytes(generator.choice([0, 1, 8])) + stored[end:]

    fingerprint, stored_example = next(site.store.scan_lessons())
    snapshot, rejected_count = site.store.snapshot(), 0
    for _ in range(300):
        try:
            example = decode_lesson(fingerprint, mutate_bytes(stored_example))
            assert len(example.hashes) == len(example.repeats)
        except StoreDamagedError:
            rejected_count += 1
        try:
            decode_snapshot(mutate_bytes(snapshot))[0].counts.index()
        except StoreDamagedError:
            rejected_count += 1
    assert rejected_count > 300


def test_a_corrupt_example_is_recovered_from_the_journal(url):
    site = Site(url).train()
    original_labels = get_labels(url)
    site.cast(SPAM, mail.spam("new"), user="anna")
    expected_labels = get_labels(url)
    [fingerprint] = expected_labels.keys() - original_labels.keys()
    stored_head, head = site.writer.head()
    assert site.store.commit(stored_head, stored_head + b" ", {fingerprint: b"?"}, 0, b"")
    site.upkeep.rebuild()
    assert get_labels(url) == expected_labels
    assert site.head.messages == head.messages


@pytest.mark.parametrize("metadata", [b'{"format": 3, "new": {}}', b'{"format": 3, "iden', b"?"])
def test_a_later_format_is_refused_and_left_unchanged(run_command, url, metadata):
    corrupt_store(url, "examples", lambda stored: stored[:7] + b"\3" + stored[8:])
    corrupt_store(url, "lists", lambda _: b"a later layout")
    corrupt_store(url, "metadata", lambda _: metadata)
    site = Site(url)
    original_contents = dict(site.store.scan_lessons()), site.records(), metadata
    for command in (["rebuild"], ["rebuild", "--accept-loss"]):
        status, output = run_command(*command)
        assert (status, "upgrade bayesmilter" in output) == (os.EX_CONFIG, True)
    assert "upgrade bayesmilter" in run_command("doctor")
    assert (dict(site.store.scan_lessons()), site.records(), site.store.head()) == original_contents


def test_the_daemon_keeps_scanning_and_rebuild_uses_its_copy(url, sink):
    site = Site(url, max_megabytes=99).train()
    site.edit_list("", ["@blocked.example"], "block", remove=False)
    port = free_port()

    def assert_scanned():
        for raw, expected_field in (
            (mail.spam(), b"X-Spam-Status: Yes"),
            (mail.ham(), b"X-Spam-Status: No"),
            (mail.compose(mail.text(0, 1), sender="kim@blocked.example"), b"reason=block"),
        ):
            assert send(port, raw).startswith(b"250")
            assert expected_field in sink.take().raw

    with Daemon(proxy_table(port, sink.port), url) as daemon:
        wait_for(lambda: all(any(daemon.folder.glob(f"{name}-*")) for name in ("head", "people")))
        corrupt_store(url, "metadata", lambda stored: stored[:99])
        corrupt_store(url, "lists", lambda stored: stored[:9])
        wait_for(lambda: "corrupt metadata" in daemon.log)
        assert_scanned()
        daemon.stop()
        daemon.start()
        assert_scanned()
        assert b"restored 1 lists" in daemon.run("rebuild").stderr
        assert_scanned()
    assert (site.totals(), site.head.settings.max_megabytes) == ({"spam": 60, "ham": 60}, 99)
    assert site.learner.people.entries("") == {"@blocked.example": "block"}
