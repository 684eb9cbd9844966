"""Redis's append-only file: what `doctor` reports, and how `setup` enables it."""

import os
import stat

import pytest

from bayesmilter.errors import ConfigError
from bayesmilter.lesson import SPAM
from bayesmilter.settings import StoreSettings
from bayesmilter.store.redis_persistence import inspect_local_redis, set_append_only
from tests import mail
from tests.kit import Site
from tests.servers.basics import HOST, wait_for
from tests.servers.daemon import run
from tests.servers.redis import Redis, cluster, sentinel_group

pytestmark = pytest.mark.needs("redis-server")

DEBIAN_DEFAULTS = ("save 3600 1 300 100 60 10000", "appendonly no")
parametrize_server_program = pytest.mark.parametrize(
    "program_name",
    ["redis-server", pytest.param("valkey-server", marks=pytest.mark.needs("valkey-server"))],
)


def get_store_findings(url):
    output = run("--store", url, "doctor", status=None).stdout.decode()
    return "\n".join(line for line in output.splitlines() if line.split()[1].startswith("store"))


def enable_aof(server):
    set_append_only(StoreSettings(url=server.url), True)


def kill_and_restart(server):
    server.kill()
    server.start()
    wait_for(lambda: not server.client.info()["loading"])


@parametrize_server_program
def test_doctor_fails_on_a_stock_redis_until_it_is_durable(program_name):
    with Redis(*DEBIAN_DEFAULTS, name=program_name) as server:
        settings = StoreSettings(url=server.url)
        original_config = (server.folder / "redis.conf").read_text()
        site = Site(server.url).train()
        server.client.set("BAYES_SPAM_keys", "another application's")
        assert "CONFIG SET appendonly yes" in get_store_findings(server.url)
        assert not inspect_local_redis(settings).is_durable

        set_append_only(settings, True)
        expected_config = original_config.replace("appendonly no", "appendonly yes")
        assert (server.folder / "redis.conf").read_text() == expected_config
        site.cast(SPAM, *(mail.spam(f"reported {index}") for index in range(40)), user="anna")
        kill_and_restart(server)
        assert len(site.lessons()) == 160
        assert server.client.get("BAYES_SPAM_keys") == b"another application's"
        assert inspect_local_redis(settings).is_durable
        assert get_store_findings(server.url).startswith("ok")

        set_append_only(settings, False)
        assert (server.folder / "redis.conf").read_text() == original_config
        server.stop()
        kill_and_restart(server)
        assert not inspect_local_redis(settings).is_durable
        assert len(site.lessons()) == 160


def test_config_set_without_config_rewrite_is_not_durable():
    with Redis(*DEBIAN_DEFAULTS) as server:
        server.client.config_set("appendonly", "yes")
        assert not inspect_local_redis(StoreSettings(url=server.url)).is_durable
        [risk] = Site(server.url).store.risks()
        assert "after a restart" in risk
        enable_aof(server)
        assert Site(server.url).store.risks() == []


def test_a_failing_aof_write_is_a_risk():
    with Redis("appendonly yes") as server, server.block_file_writes():
        server.client.set("key", "value")
        wait_for(lambda: server.client.info()["aof_last_write_status"] == "err")
        [risk] = Site(server.url).store.risks()
        assert "cannot write its append-only file" in risk


@pytest.mark.parametrize(
    ("acl", "expected_text"), [("-@dangerous", "add +info"), ("-@dangerous +info", "appendonly")]
)
def test_doctor_does_not_pass_what_an_acl_hides(acl, expected_text):
    with Redis(*DEBIAN_DEFAULTS, f"user filter on >s3cret ~* +@all {acl}") as server:
        findings = get_store_findings(f"redis://filter:s3cret@{HOST}:{server.port}")
    assert expected_text in findings
    assert "s3cret" not in findings


def test_every_cluster_shard_is_checked():
    with cluster("appendonly yes") as (url, nodes):
        store = Site(url).store
        assert store.risks() == []
        for node in nodes:
            set_append_only(StoreSettings(url=node.url), False)
            [risk] = store.risks()
            assert risk.startswith(f"Redis at {HOST}:{node.port} loses")
            enable_aof(node)


def test_sentinel_master_and_replica_are_checked():
    with sentinel_group() as (url, master, replica, _):
        store = Site(url).store
        assert len(store.risks()) == 2
        enable_aof(master)
        [risk] = store.risks()
        assert risk.startswith(f"Redis at {HOST}:{replica.port} loses")
        enable_aof(replica)
        assert store.risks() == []


@pytest.mark.parametrize(
    "url",
    [
        "",
        "sqlite:///store.sqlite",
        "redis://redis.example:6379/0",
        f"redis+cluster://{HOST}:1",
        f"redis+sentinel://{HOST}:1/mail",
    ],
)
def test_other_stores_are_not_local_redis(url, monkeypatch):
    monkeypatch.delattr("bayesmilter.store.redis_client.Server.connect")
    assert inspect_local_redis(StoreSettings(url=url)) is None


def test_a_unix_socket_is_local_and_the_file_mode_is_preserved(tmp_path):
    with Redis(f"unixsocket {tmp_path}/socket") as server:
        settings = StoreSettings(url=f"unix://{tmp_path}/socket")
        config_file = server.folder / "redis.conf"
        config_file.chmod(0o600)
        set_append_only(settings, True)
        assert inspect_local_redis(settings) == (settings.url, str(config_file), True)
        assert stat.S_IMODE(os.stat(config_file).st_mode) == 0o600


@pytest.mark.parametrize(
    ("config_line", "expected_reason"),
    [
        ('rename-command CONFIG ""', "CONFIG SET failed"),
        ("user default on nopass ~* +@all -config|set", "CONFIG SET failed"),
        ("user default on nopass ~* +@all -config|rewrite", "CONFIG REWRITE failed"),
    ],
)
def test_a_refused_change_leaves_the_server_unchanged(config_line, expected_reason):
    with Redis(config_line) as server:
        original_config = (server.folder / "redis.conf").read_text()
        with pytest.raises(ConfigError, match=expected_reason):
            enable_aof(server)
        assert not server.client.info()["aof_enabled"]
        assert (server.folder / "redis.conf").read_text() == original_config


def test_a_failed_first_rewrite_is_rolled_back(redis):
    redis.client.set("key", "value")
    with redis.block_file_writes(), pytest.raises(ConfigError, match="cannot write"):
        enable_aof(redis)
    assert not redis.client.info()["aof_enabled"]
    assert "appendonly" not in (redis.folder / "redis.conf").read_text()
    enable_aof(redis)
    kill_and_restart(redis)
    assert redis.client.get("key") == b"value"


def test_a_server_without_a_configuration_file_is_refused(redis):
    redis.stop()
    redis.launch([redis.process.args[0], "--port", redis.port, "--bind", HOST], cwd=redis.folder)
    redis.wait_until(lambda: redis.log.count("Ready to accept") == 2)
    with pytest.raises(ConfigError, match="without a configuration file"):
        enable_aof(redis)
    assert not redis.client.info()["aof_enabled"]
