"""A store that loses lessons is noticed, and neither the spare copy nor a backup is overwritten."""

import shutil

import pytest

from bayesmilter.errors import StoreLossError
from bayesmilter.lesson import HAM, SPAM
from bayesmilter.model.local_copy import LocalCopy
from bayesmilter.model.losses import LossWatch
from bayesmilter.sources import spool
from tests import mail
from tests.kit import Site, exchange
from tests.servers.basics import wait_for
from tests.servers.daemon import run
from tests.servers.running import Running


def restart(redis):
    """From its last RDB file, if it has one."""
    redis.kill()
    redis.start()
    wait_for(lambda: not redis.client.info()["loading"])


def spare_files(daemon):
    return {path.name: path.read_bytes() for path in daemon.folder.glob("[ch]*-*")}


def wait_for_spare(daemon, site):
    wait_for(lambda: site.head.stamp.encode() in b"".join(spare_files(daemon).values()))
    wait_for(lambda: len(spare_files(daemon)) == 2)


@pytest.mark.parametrize("daemon_is", ["running", "restarted"])
@pytest.mark.parametrize("loss", ["old RDB", "empty", "evicted lessons"])
def test_a_serious_loss_raises_the_alarm_and_the_last_good_copy_judges(
    sink, redis, tmp_path, loss, daemon_is
):
    site = Site(redis.url).train(10, 10)
    if loss == "old RDB":
        redis.client.save()
    site.train(300, 300)
    backup = tmp_path / "backup"
    with Running(sink, redis.url) as daemon:
        daemon.run("dump", backup)
        wait_for_spare(daemon, site)
        spare, dumped = spare_files(daemon), backup.read_bytes()
        if daemon_is == "restarted":
            daemon.stop()
        if loss == "evicted lessons":
            redis.client.unlink("{bayesmilter}:lessons")
        else:
            restart(redis)
        if daemon_is == "restarted":
            daemon.start()

        wait_for(lambda: daemon.metric("store_lost") == 1 and site.head.lessons_before_loss)
        code, reason = daemon.get("/health")
        assert (code, "it held 600" in reason, "it held 600" in daemon.log) == (503, True, True)
        assert daemon.metric("store_losses_total") == 1
        spool.leave(daemon.folder / "spool", "spam", "anna", mail.spam("meanwhile"))
        daemon.stop()
        daemon.start()
        assert [daemon.verdict(raw) for raw in (mail.spam(), mail.ham())] == ["spam", "ham"]
        assert mail.verdict_of(daemon.run("filter", stdin=mail.spam()).stdout) == "spam"
        # Another host has no spare copy, and is told by the store.
        for command in (["status"], ["doctor"], ["dump", backup], ["dump", "-"]):
            done = run("--store", redis.url, *command, status=None)
            assert b"has lost lessons" in done.stdout + done.stderr
            assert done.returncode or command == ["status"]
        wait_for(lambda: daemon.metric("store_lost") == 1)
        assert (spare_files(daemon), backup.read_bytes()) == (spare, dumped)

        daemon.run("restore", "--force", backup)
        wait_for(lambda: daemon.get("/health") == (200, "ok\n"))
        wait_for(lambda: site.totals() == {"spam": 301, "ham": 300})
        site.learn(SPAM, mail.disguised(SPAM, 1))
        wait_for(lambda: daemon.verdict(mail.disguised(SPAM, 1, copy=1)) == "spam")


def test_a_loss_stands_while_learning_goes_on_until_it_is_accepted(sink, redis):
    site = Site(redis.url).train()
    with Running(sink, redis.url) as daemon:
        wait_for_spare(daemon, site)
        redis.client.flushall()
        wait_for(lambda: site.head.lessons_before_loss)
        site.train(200, 0)
        assert b"has lost lessons" in daemon.run("learn", "--ham", "-", stdin=mail.ham()).stderr
        assert b"has lost lessons" in daemon.run("rebuild").stderr
        assert (daemon.verdict(mail.spam()), daemon.get("/health")[0]) == ("spam", 503)
        assert daemon.run("rebuild", "--accept-loss").stderr == b""
        wait_for(lambda: daemon.verdict(mail.spam()) == "untrained")
        wait_for(lambda: daemon.get("/health")[0] == 200)
        assert site.totals() == {"spam": 200, "ham": 1}


@pytest.mark.parametrize("loss", ["old RDB", "empty"])
def test_with_no_daemon_dump_still_keeps_a_better_backup(redis, tmp_path, loss):
    site = Site(redis.url).train(10, 10)
    if loss == "old RDB":
        redis.client.save()
    site.train()
    dump = ["--store", redis.url, "dump", tmp_path / "backup"]
    run(*dump)
    good = (tmp_path / "backup").read_bytes()
    restart(redis)
    assert b"holds 120 lessons" in run(*dump, status=65).stderr
    assert (tmp_path / "backup").read_bytes() == good
    run(*dump, "--force")
    assert len((tmp_path / "backup").read_bytes()) < len(good)


def test_what_was_meant_is_no_loss(url, tmp_path):
    site = Site(url).train(10, 10)
    small = site.dump()
    site.learn(SPAM, *map(mail.spam, range(10, 600)), user="anna")
    watch = LossWatch(site.head)
    for shrink in (
        lambda: Site(url, max_megabytes=0.1).upkeep.rebuild(),
        lambda: site.learner.undo("anna"),
        lambda: site.restore(small, overwrite=True),
    ):
        run("--store", url, "dump", tmp_path / "backup")
        shrink()
        watch.check(site.head)
    run("--store", url, "dump", tmp_path / "backup")
    assert watch.count == 0


def test_a_small_loss_is_reported_and_followed(redis, caplog):
    site = Site(redis.url).train()
    redis.client.save()
    site.learn(SPAM, mail.ham("lost in the crash"))
    watch = LossWatch(site.head)
    copy = LocalCopy(site.store, watch.check)
    copy.refresh()
    restart(redis)
    site.learn(HAM, mail.spam("after it"))
    assert copy.refresh().totals.messages == [61, 60]
    assert (watch.count, watch.loss, "went back in time" in caplog.text) == (1, None, True)


def test_a_loss_in_the_middle_of_loading_is_not_adopted(redis, monkeypatch):
    site = Site(redis.url).train()
    copy = LocalCopy(site.store, LossWatch(site.head).check)
    model = copy.refresh()
    Site(redis.url).upkeep.refit()
    monkeypatch.setattr(site.store, "snapshot", lambda: redis.client.flushall() and b"")
    with pytest.raises(StoreLossError):
        copy.refresh()
    assert copy.model is model


def lessons_in_a_copy_of(path):
    copied = shutil.copy(path, path.with_name(f"copy {path.stat().st_mtime_ns}"))
    return Site(f"sqlite:///{copied}").head.lessons


def test_after_a_clean_exit_the_sqlite_file_alone_holds_every_lesson(sink, tmp_path):
    path = tmp_path / "store.sqlite"
    url = f"sqlite:///{path}"
    run("--store", url, "learn", "--spam", "-", stdin=mail.spam(1))
    assert lessons_in_a_copy_of(path) == 1
    with Running(sink, url) as daemon:
        run("--store", url, "learn", "--spam", "-", stdin=mail.spam(2))
        assert lessons_in_a_copy_of(path) == 2
        tell = b"TELL SPAMC/1.5\r\nMessage-class: spam\r\nSet: local\r\n\r\n" + mail.spam(3)
        assert b"DidSet" in exchange(daemon.spamd, tell, finish=True)
        spool.leave(daemon.folder / "spool", "ham", "anna", mail.ham())
        wait_for(lambda: not spool.waiting(daemon.folder / "spool"))
    assert lessons_in_a_copy_of(path) == 4
