"""Upgrades from the stores, dumps and daemon state that the released versions wrote."""

import itertools
import json
import zlib
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
import time_machine

from bayesmilter.cli.main import main
from bayesmilter.errors import StoreError
from bayesmilter.history.search import Query
from bayesmilter.lesson import HAM, SPAM, Basis, Lesson
from bayesmilter.message.tokens import TOKENS_VERSION
from bayesmilter.model.head import FORMAT
from tests import mail
from tests.formats.fixtures import IMAP_USER, FormatFixture
from tests.kit import Site, folder_of
from tests.person import FILED, Person
from tests.senders import ANNA
from tests.servers.basics import wait_for
from tests.servers.daemon import run, status
from tests.servers.dovecot import Dovecot
from tests.servers.running import Running

# By format version, as the release reported them.
MESSAGE_COUNTS = {1: {"spam": 102, "ham": 99}, 2: {"spam": 103, "ham": 101}}
# By format version, the number of messages in the model of the daemon's disk cache.
CACHED_MESSAGE_COUNTS = {1: 198, 2: 203}


@pytest.fixture(params=["in place", "from dump"])
def open_released_store(request, shared_url, tmp_path):
    """A function that loads a `FormatFixture`. It returns the URL and the release's output."""
    sqlite_url = f"sqlite:///{tmp_path}/store.sqlite"
    store_url = shared_url or sqlite_url

    def open_store(fixture):
        if request.param == "in place":
            return fixture.load_store(store_url), fixture.read_output(store_url)
        run("--store", store_url, "restore", "--force", fixture.dump_file)
        return store_url, fixture.read_output(sqlite_url)

    open_store.has_history = request.param == "in place"
    return open_store


@pytest.fixture
def run_at_time(tmp_path, monkeypatch, capsys):
    """A function that runs a command at a fixed time, since history and sender records expire.

    Each group of the fixture's messages is a directory in the working directory.
    """
    monkeypatch.chdir(tmp_path)

    def run_command(fixture, store_url, timestamp, arguments):
        for group_name in fixture.messages.keys() & arguments.split():
            if not (tmp_path / group_name).exists():
                folder_of(tmp_path / group_name, fixture.messages[group_name])
        options = ["--config", str(fixture.config_file), "--store", store_url]
        with time_machine.travel(datetime.fromtimestamp(timestamp, ZoneInfo("UTC"))):
            assert main([*options, *arguments.split()]) == 0
        return capsys.readouterr().out.splitlines()

    return run_command


def get_verdicts(json_lines):
    return [json.loads(line)["verdict"] for line in json_lines]


def test_format_1_keeps_every_example_and_report_and_its_verdicts(
    format_1, open_released_store, tmp_path
):
    store_url, (_, released_output) = open_released_store(format_1)
    spam_directory, ham_directory, probe_directory = (
        folder_of(tmp_path / group_name, format_1.messages[group_name])
        for group_name in ("spam", "ham", "probes")
    )

    def check_probes():
        output = run("--store", store_url, "check", "--json", probe_directory).stdout
        return get_verdicts(output.splitlines())

    site = Site(store_url)
    site.upkeep.offer_settings()
    assert status("--store", store_url)["format"] == FORMAT
    expected_verdicts = get_verdicts(released_output["check --json probes"])
    assert check_probes() == expected_verdicts == ["spam", "ham"] * 5
    report_lines = set(run("--store", store_url, "lessons").stdout.decode().splitlines())
    # Release 1.0 stored an overruled report, but did not list it.
    [overruled_line] = report_lines - set(released_output["lessons"])
    assert (len(report_lines), overruled_line.split("\t")[-1]) == (202, "anna")
    site.assert_sound()

    result = run("--store", store_url, "learn", "--spam", spam_directory, "--ham", ham_directory)
    assert result.stdout == b"198 unchanged\n"
    ham_examples = [example for example in site.lessons().values() if example.label == HAM]
    assert {example.tokens_version for example in ham_examples} == {TOKENS_VERSION}
    assert check_probes() == expected_verdicts
    assert (site.head.former_identities, len(site.votes("carla"))) == (3, 99)
    assert site.learner.undo("bob") == ["relabelled"]
    remaining_messages = format_1.messages["conflicting"] + format_1.messages["junk_mailbox"]
    assert site.learn(None, *remaining_messages) == ["forgotten"] * 3
    assert (site.totals(), site.head.former_identities) == ({"spam": 99, "ham": 99}, 0)
    site.assert_sound()


def test_format_2_keeps_reports_senders_lists_and_history(open_released_store, run_at_time):
    fixture = FormatFixture(2)
    store_url, (timestamp, released_output) = open_released_store(fixture)
    reasons = set()
    for arguments, expected_lines in released_output.items():
        if arguments.startswith(("history", "report")) and not open_released_store.has_history:
            continue  # a dump holds no history
        assert run_at_time(fixture, store_url, timestamp, arguments) == expected_lines, arguments
        if arguments.startswith("check"):
            reasons.update(json.loads(line)["reason"] for line in expected_lines)
    assert reasons == {"words", "allowed", "blocked", "correspondent", "reply", "rescued", "junked"}
    assert len(released_output["history --json"]) == 13

    def run_command(arguments):
        return run_at_time(fixture, store_url, timestamp, arguments)

    assert run_command("learn --spam spam") == ["99 unchanged"]
    assert run_command("lessons --undo --user ben@example.org") == ["1 forgotten"]
    verdict_lines = run_command("check --json --to ben@example.org sender_probes")
    assert json.loads(verdict_lines[1])["reason"] == "words"
    Site(store_url).assert_sound()


def test_a_released_stores_history_can_still_be_trained_from(url):
    fixture = FormatFixture(2)
    timestamp, _ = fixture.read_output(fixture.load_store(url))
    site = Site(url, tables=fixture.config_file.read_text())
    with time_machine.travel(timestamp):
        entries = [entry for _, entry in site.history.each(Query(recipient=ANNA))]
        examples = [site.history.lesson_of(entry) for entry in entries]
    expected_examples = Lesson.of_all(fixture.messages["probes"])
    assert {(example.identity, example.tokens) for example in examples} == {
        (example.identity, example.tokens) for example in expected_examples
    }


def read_stored_bytes(store_url):
    site = Site(store_url)
    store = site.store
    journal = [store.entry(number) for number in range(site.head.number + 2)]
    tables = store.scan_lessons(), store.scan_notes(), store.scan_people()
    return store.head(), store.snapshot(), journal, *map(dict, tables)


def test_reading_changes_no_stored_byte_so_the_release_can_still_write(
    released_format, url, tmp_path
):
    released_format.load_store(url)
    head = Site(url).head
    assert (head.format, head.number > head.snapshot_number) == (released_format.version, True)
    stored_bytes = read_stored_bytes(url)
    spam_directory = folder_of(tmp_path / "spam", released_format.messages["spam"])
    dump_file = tmp_path / "new.dump"
    for command in (["status"], ["check", spam_directory], ["lessons"], ["dump", dump_file]):
        run("--store", url, *command)
    assert read_stored_bytes(url) == stored_bytes
    restored_site = Site(f"sqlite:///{tmp_path}/restored.sqlite")
    restored_site.restore(dump_file.read_bytes())
    assert restored_site.totals() == MESSAGE_COUNTS[released_format.version]
    assert restored_site.learn(SPAM, *released_format.messages["spam"]) == ["unchanged"] * 99


def test_an_upgrade_that_fails_at_any_write_loses_nothing(format_1, tmp_path, monkeypatch):
    for write_limit in itertools.count():
        store_url = format_1.load_store(f"sqlite:///{tmp_path}/{write_limit}/store.sqlite")
        site, write_counter = Site(store_url), itertools.count()

        def limit_writes(write, write_limit=write_limit, write_counter=write_counter):
            def write_or_fail(*arguments):
                if next(write_counter) >= write_limit:
                    raise StoreError("injected failure")
                return write(*arguments)

            return write_or_fail

        for name in ("commit", "publish", "replace"):
            monkeypatch.setattr(site.store, name, limit_writes(getattr(site.store, name)))
        try:
            site.upkeep.offer_settings()
            site.learn(SPAM, *format_1.messages["spam"])
            site.learn(HAM, *format_1.messages["ham"], user="carla")
            break
        except StoreError:
            reopened_site = Site(store_url)
            assert reopened_site.totals() == MESSAGE_COUNTS[1]
            assert (len(reopened_site.votes()), len(reopened_site.votes("carla"))) == (202, 99)
            assert reopened_site.judge(mail.spam()).is_spam
            reopened_site.assert_sound()
    assert write_limit >= 5


def test_a_store_over_the_default_size_limit_keeps_its_size_and_settings(format_1, redis):
    format_1.load_redis_keys(redis.url, "custom_settings_keys")
    head = json.loads(redis.client.get("{bayesmilter}:head"))
    redis.client.set("{bayesmilter}:head", json.dumps(head | {"lesson_bytes": 400_000_000}))
    result = run("--store", redis.url, "learn", "--ham", "-", stdin=mail.ham())
    assert result.stdout == b"1 learned\n"
    store_status = status("--store", redis.url)
    assert (store_status["spam_messages"], store_status["words"]) == (99, 6)
    assert store_status["max_megabytes"] > 400


def test_the_first_write_sets_the_version_that_makes_release_1_read_only(format_1, url):
    """Release 1.0 refuses a store or a dump whose JSON metadata has a `format` other than 1.

    Its daemon then classifies from the model in its memory, and leaves reports in the spool.
    """
    site = Site(format_1.load_store(url))
    assert json.loads(site.store.head())["format"] == 1
    assert site.cast(SPAM, mail.spam("after the upgrade")) == ["learned"]
    assert json.loads(site.store.head())["format"] == FORMAT > 1


def test_the_daemon_trains_from_a_releases_spool_and_reports_no_loss(released_format, url, sink):
    site = Site(released_format.load_store(url))
    site.learn(SPAM, mail.spam("after the upgrade"))
    [spooled_message] = released_format.messages["spooled"]
    with Running(sink, url, start=False) as daemon:
        released_format.load_state_directory(daemon.folder, url)
        daemon.start()
        wait_for(lambda: site.label_of(spooled_message) == SPAM)
        assert (daemon.metric("store_losses_total"), daemon.verdict(mail.spam())) == (0, "spam")


def test_a_releases_disk_cache_covers_a_store_loss_during_the_upgrade(released_format, redis, sink):
    with Running(sink, redis.url, start=False) as daemon:
        released_format.load_state_directory(daemon.folder, redis.url)
        daemon.start()
        expected_text = f"it held {CACHED_MESSAGE_COUNTS[released_format.version]}"
        wait_for(lambda: expected_text in daemon.get("/health")[1])
        assert daemon.verdict(mail.spam()) == "spam"


@pytest.mark.needs("dovecot")
def test_a_releases_imap_state_continues_and_misses_no_move(released_format, url):
    site = Site(released_format.load_store(url))
    spam_count, ham_count = MESSAGE_COUNTS[released_format.version].values()
    with Dovecot() as dovecot:
        released_format.extract_archive("maildir.tar.xz", dovecot.folder / "homes")
        user = Person(dovecot, site)
        assert user.user == IMAP_USER
        user.put("Junk", mail.ham("after the upgrade"), FILED + mail.spam("filed"))
        assert user.look() == {"spam": spam_count + 1, "ham": ham_count}
        assert user.lessons_taught == 1
        # An initial sync would have inferred the label from the mailbox.
        assert site.votes(IMAP_USER)[-1].basis == Basis.STATED
        # Release 1.0 cannot decompress this state, so it leaves the account alone.
        [sync_state] = site.notes().values()
        with pytest.raises(zlib.error):
            zlib.decompress(sync_state)
        user.client.move(user.all_in("Junk")[::2], "INBOX")
        assert user.look() == {"spam": spam_count - 1, "ham": ham_count + 2}
        assert site.label_of(released_format.messages["junk_mailbox"][0]) == HAM
        user.client.shutdown()
