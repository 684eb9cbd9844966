"""Stores as they are run in production, and as they fail."""

import os
import resource
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bayesmilter.errors import ConfigError, StoreDamagedError, StoreError
from bayesmilter.lesson import HAM, SPAM
from tests import mail
from tests.kit import Site
from tests.servers.basics import HOST, create_certificates, free_port, wait_for
from tests.servers.daemon import COMMAND, run
from tests.servers.redis import Redis, cluster, sentinel_group

needs_redis = pytest.mark.needs("redis-server")


@needs_redis
def test_acl_password_tls_and_unix_socket(tmp_path):
    ca_file, certificate, key = create_certificates(tmp_path)
    tls_port = free_port()
    (tmp_path / "password").write_bytes(b"s3cret\r\n")
    with Redis(
        "user default off",
        "user filter on >s3cret ~{bayesmilter}:* +@all -@dangerous",
        f"tls-port {tls_port}\ntls-cert-file {certificate}\ntls-key-file {key}",
        "tls-auth-clients no",
        f"unixsocket {tmp_path}/s",
    ) as server:
        secure = f"rediss://filter@{HOST}:{tls_port}/0"
        site = Site(f"{secure}?ssl_ca_certs={ca_file}", password_file=tmp_path / "password").train()
        assert ["does not answer INFO" in risk for risk in site.store.risks()] == [True]
        assert Site(f"unix://filter:s3cret@{tmp_path}/s").judge(mail.spam()).is_spam
        with pytest.raises(StoreError, match="certificate"):
            Site(secure, password_file=tmp_path / "password").totals()
        with pytest.raises(ConfigError, match="password") as refusal:
            Site(f"redis://filter:guessed@{HOST}:{server.port}").totals()
        assert "guessed" not in str(refusal.value)


def test_case_13_a_full_redis_takes_no_half_lesson_and_can_be_pruned(redis):
    site = Site(redis.url).train(1500, 1500)
    redis.client.config_set("maxmemory", redis.client.info()["used_memory"] - 300_000)
    with pytest.raises(StoreError, match="is full"):
        site.learn(SPAM, mail.spam())
    assert site.judge(mail.spam()).is_spam
    assert site.totals() == {"spam": 1500, "ham": 1500}
    assert any("nearly full" in risk for risk in site.store.risks())
    Site(redis.url, max_megabytes=0.2).upkeep.rebuild()
    assert site.learn(SPAM, mail.spam()) == ["learned"]
    site.assert_sound()


def test_case_15_prefixes_are_separate_models(redis):
    one, other = (
        Site(redis.url, prefix="one").train(),
        Site(redis.url, prefix="other", max_megabytes=0.1),
    )
    before = one.dump()
    other.train(300, 300)
    assert sum(other.totals().values()) < 600
    assert one.dump() == before


def test_case_16_nothing_walks_the_keyspace(redis):
    site = Site(redis.url, max_megabytes=0.1).train(300, 300)
    site.restore(site.dump(), overwrite=True)
    run("--store", redis.url, "status")
    used = {name.removeprefix("cmdstat_") for name in redis.client.info("commandstats")}
    assert "eval" in used
    assert not used & {"keys", "scan", "hgetall", "del", "dbsize"}
    assert len(redis.client.keys()) <= 5


def learn_until(enough, site):
    """No fixed number will do: a fast machine would finish it before the failover."""
    taught = 0
    while not enough.is_set():
        site.learn(SPAM, mail.spam(f"more {taught}"))
        taught += 1
    return taught


@needs_redis
@pytest.mark.parametrize("how", ["killed", "frozen"])
def test_case_17_failover_in_the_middle_of_learning(how):
    with sentinel_group() as (url, master, replica, leading_port), ThreadPoolExecutor(1) as pool:
        site, follower = Site(url, timeout_seconds=2).train(), Site(url)
        enough = threading.Event()
        learning = pool.submit(learn_until, enough, site)
        try:
            wait_for(lambda: follower.totals()["spam"] > 80, pause=0.001)
            follower.copy.refresh()
            replica.client.script_flush()
            with master.frozen():
                if how == "killed":
                    master.kill()
                wait_for(lambda: leading_port() == replica.port)
            promoted = Site(replica.url)
            at_failover = promoted.totals()["spam"]
            with Redis(f"replicaof {HOST} {replica.port}"):
                wait_for(lambda: learning.done() or promoted.totals()["spam"] > at_failover + 20)
                enough.set()
                taught = learning.result()
        finally:
            enough.set()
        assert promoted.totals() == {"spam": 60 + taught, "ham": 60}
        follower.assert_sound()


@needs_redis
@pytest.mark.parametrize("timeout", [1, 5])
def test_under_sentinel_learn_succeeds_only_once_a_replica_has_the_lesson(tmp_path, timeout):
    with sentinel_group() as (url, _, replica, _):
        (tmp_path / "toml").write_text(f"[store]\nurl = '{url}'\ntimeout_seconds = {timeout}")
        options = ["--config", tmp_path / "toml"]
        run(*options, "learn", "--spam", "-", stdin=mail.spam(1))
        replica.kill()
        for _ in range(2):  # the second try finds the lesson on the master, which is not enough
            done = run(*options, "learn", "--spam", "-", stdin=mail.spam(2), status=os.EX_TEMPFAIL)
            assert (done.stdout, b"start a replica" in done.stderr) == (b"", True)
        assert b"has no replica" in run(*options, "doctor", status=78).stdout
        replica.start()
        wait_for(lambda: replica.client.info()["master_link_status"] == "up")
        wait_for(
            lambda: run(*options, "learn", "--spam", "-", stdin=mail.spam(2), status=None).stdout
        )
        assert Site(replica.url).totals()["spam"] == 2


@needs_redis
def test_case_17_a_cluster_node_under_a_plain_url_is_refused_with_the_cure():
    with cluster() as (url, nodes):
        Site(url).train()
        stranger = next(node for node in nodes if not node.client.dbsize())
        with pytest.raises(ConfigError, match=r"redis\+cluster://"):
            Site(stranger.url).totals()
        assert ["appendonly yes" in risk for risk in Site(url).store.risks()] == [True] * 3


@needs_redis
def test_case_18_scores_survive_a_restart():
    with Redis("appendonly yes") as server:
        site = Site(server.url).train()
        before = site.judge(mail.spam())
        server.stop()
        server.start()
        wait_for(lambda: not server.client.info()["loading"])
        assert site.judge(mail.spam()) == Site(server.url).judge(mail.spam()) == before
        assert site.store.risks() == []


@needs_redis
@pytest.mark.parametrize(
    "server_name",
    ["redis-server", pytest.param("valkey-server", marks=pytest.mark.needs("valkey-server"))],
)
def test_a_write_returns_only_once_it_is_in_the_append_only_file(server_name):
    with Redis("appendonly yes", name=server_name) as server, ThreadPoolExecutor() as pool:
        store = Site(server.url).store
        with server.block_file_writes():
            pending_write = pool.submit(store.put_note, b"key", b"", b"value")
            wait_for(lambda: server.client.info()["aof_last_write_status"] == "err")
            assert not pending_write.done()
        assert pending_write.result()
        server.kill()
        server.start()
        wait_for(lambda: not server.client.info()["loading"])
        assert store.note(b"key") == b"value"


@needs_redis
def test_learn_fails_until_redis_can_write_its_append_only_file():
    with Redis("appendonly yes") as server:
        command = ["--store", server.url, "learn", "--spam", "-"]
        run(*command, stdin=mail.spam(1))
        with server.block_file_writes():
            for _ in range(2):  # the retry finds the message in Redis's memory
                result = run(*command, stdin=mail.spam(2), status=os.EX_TEMPFAIL)
                assert (result.stdout, b"append-only file" in result.stderr) == (b"", True)
        wait_for(lambda: server.client.info()["aof_last_write_status"] == "ok")
        run(*command, stdin=mail.spam(2))
        assert Site(server.url).totals()["spam"] == 2


def test_case_18_lost_totals_are_flagged_and_rebuilt(redis):
    site = Site(redis.url).train()
    before = site.judge(mail.spam())
    redis.client.delete("{bayesmilter}:head")
    with pytest.raises(StoreDamagedError):
        site.learn(SPAM, mail.spam())
    run("--store", redis.url, "rebuild")
    assert site.judge(mail.spam()) == before


@pytest.mark.parametrize("part", ["snapshot", "journal"])
def test_lost_counts_are_worked_out_again_from_the_lessons(redis, part):
    Site(redis.url).train().learn(SPAM, mail.spam("in the journal"))
    assert redis.client.delete(f"{{bayesmilter}}:{part}")
    site = Site(redis.url)
    assert site.judge(mail.spam()).is_spam
    site.assert_sound()


def test_an_emptied_redis_is_not_mixed_with_the_old_copy(redis):
    site = Site(redis.url).train()
    site.copy.refresh()
    redis.client.flushall()
    Site(redis.url).learn(HAM, mail.ham())
    assert site.judge(mail.spam()).kind == "untrained"
    site.assert_sound()


def test_a_store_that_went_back_in_time_is_followed(redis):
    site = Site(redis.url).train()
    saved = {key: redis.client.dump(key) for key in redis.client.keys("*")}
    site.learn(SPAM, mail.ham("lost in the failover"))
    site.copy.refresh()
    redis.client.flushall()
    for key, value in saved.items():
        redis.client.restore(key, 0, value)
    Site(redis.url).learn(HAM, mail.spam("after it"))
    assert site.counts() == Site(redis.url).counts()


@pytest.fixture
def mbox(tmp_path):
    path = tmp_path / "mbox"
    path.write_bytes(
        b"".join(
            b"From kim Sat Jan  2 10:00:00 2027\n" + mail.spam(f"bulk {n}") for n in range(6000)
        )
    )
    return path


def test_sqlite_stays_whole_when_a_learner_is_killed(site, mbox):
    command = [*COMMAND, "--store", site.url, "learn", "--spam", mbox]
    with subprocess.Popen(command) as learner:
        wait_for(lambda: site.totals()["spam"] > 60, pause=0.001)
        learner.kill()
    site.assert_sound()
    subprocess.run(command, check=True)
    assert site.totals() == {"spam": 6060, "ham": 60}


def test_sqlite_stays_whole_when_the_disk_fills(site, mbox):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    done = run(
        "--store", site.url, "learn", "--spam", mbox, status=os.EX_TEMPFAIL, preexec_fn=small_disk
    )
    assert b"full disk" in done.stderr
    assert site.totals()["spam"] < 6060
    site.assert_sound()


def test_probe_write_fails_on_a_full_redis_and_leaves_no_key(redis):
    store = Site(redis.url).store
    store.probe_write()
    assert redis.client.keys() == []
    redis.client.config_set("maxmemory", 1)
    with pytest.raises(StoreError, match="is full"):
        store.probe_write()


def test_probe_write_fails_when_sqlite_cannot_write(site):
    site.store.probe_write()
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, original_limits[1]))
    try:
        with pytest.raises(StoreError, match="full disk"):
            site.store.probe_write()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
