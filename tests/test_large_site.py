"""What a large site needs: shared files, shared accounts, shards, and jobs that spill to disk."""

import random
import re
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmilter import spill
from bayesmilter.daemon.refit_process import renew_in_a_process
from bayesmilter.errors import StoreError, StoreLossError
from bayesmilter.imap import sharing
from bayesmilter.lesson import HAM, SPAM, Basis, Lesson, Vote
from bayesmilter.model import local_copy, retention
from bayesmilter.model.records import stored_size
from bayesmilter.people import lists
from bayesmilter.people.local_copy import PeopleCopy
from tests import mail
from tests.kit import Site, send
from tests.person import SEEN, Person
from tests.recording import RecordingSite
from tests.senders import ANNA, KIM, arrived, write
from tests.servers.basics import free_port, wait_for
from tests.servers.daemon import Daemon, proxy_table
from tests.servers.dovecot import Dovecot
from tests.servers.redis import cluster, replica_of


def test_a_store_that_spills_to_disk_gives_the_same_results(tmp_path, monkeypatch):
    def results(name):
        site = Site(f"sqlite:///{tmp_path}/{name}", max_megabytes=0.2)
        for number, user in enumerate(("", "anna", "ben") * 2):
            seeds = range(100 * number, 100 * number + 90)
            site.cast(SPAM, *map(mail.spam, seeds), user=user, at=1000 + number)
            site.learn(HAM, *map(mail.ham, seeds), user=user, at=1000 + number)
        site.learn(SPAM, *map(mail.ham, range(900, 940)), user="carla", at=2000)
        site.upkeep.rebuild(accept_loss=True)
        site.restore(site.dump(), overwrite=True)
        site.assert_sound()
        assert sum(site.head.dropped) > 0
        return site.counts(), site.lessons(), site.votes(), site.head.bursts

    in_memory = results("one")
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 5000)
    assert results("two") == in_memory


@given(st.randoms(), st.integers(0, 9000))
def test_what_is_kept_fits_and_is_each_persons_newest(chance, allowance):
    def lesson(number):
        vote = Vote(chance.choice("abc"), chance.choice([HAM, SPAM]), Basis.BULK, "test", number)
        return Lesson(b"%d" % number, b"x" * 64, (vote,), vote.label, number)

    lessons = list(map(lesson, range(40)))
    dropped = set(retention.beyond(allowance, lessons, {}))
    kept = [each for each in lessons if each.serial not in dropped]
    assert len(kept) == min(allowance // stored_size(lessons[0]), 40)
    shares = Counter(each.votes[0][:2] for each in kept)
    for gone in map(lessons.__getitem__, dropped):
        own = gone.votes[0][:2]
        assert all(gone.serial < each.serial for each in kept if each.votes[0][:2] == own)
        assert all(count <= shares[own] + 1 for key, count in shares.items() if key[1] == own[1])


def test_copies_share_one_index_and_agree_with_a_private_one(site, monkeypatch):
    fetches, fetch = [], site.store.snapshot
    monkeypatch.setattr(site.store, "snapshot", lambda: fetches.append(1) or fetch())
    monkeypatch.setattr(local_copy, "_MOST_UNSHARED_TOKENS", 200)
    copies = [site.spare.shared_copies(is_guarded=True)[0] for _ in range(3)]
    teacher, probes = Site(site.url), Lesson.of_all([mail.disguised(SPAM, n, 1) for n in range(9)])

    def assert_all_agree():
        expected = Site(site.url).copy.refresh()
        for model in (copy.refresh() for copy in copies):
            assert model.clues(probes) == expected.clues(probes)
            for own, other in zip(model.counts.export(), expected.counts.export(), strict=True):
                assert own.tolist() == other.tolist()

    assert_all_agree()
    teacher.cast(SPAM, *(mail.disguised(SPAM, n) for n in range(9)))
    teacher.cast(None, *map(mail.ham, range(30)))
    assert_all_agree()
    assert len(fetches) == 1
    teacher.upkeep.refit()
    assert_all_agree()
    assert len(fetches) == 2
    [index] = site.settings.store.state_folder.glob("index-*")
    content = index.read_bytes()
    index.unlink()
    index.write_bytes(content[:1000])
    copies.append(site.spare.shared_copies(is_guarded=True)[0])
    assert_all_agree()


def test_peoples_file_follows_the_store_through_saves_and_a_restore(any_url, tmp_path):
    site, chance = Site(any_url, prefix=tmp_path.name).train(), random.Random(0)
    early = site.dump()
    copies = [PeopleCopy(site.store, path) for path in (*[tmp_path / "people"] * 2, None)]
    for step in range(40):
        person = f"{chance.randrange(9)}@example.org"
        write(site, user=person, at=1_700_000_000 + step)
        site.edit_list(person, [KIM], lists.BLOCK, remove=chance.random() < 0.4)
        if step == 25:
            site.restore(early, overwrite=True)
        for copy in chance.sample(copies, 2):
            copy.refresh("the same epoch, so that the changes must show the restore")
            assert dict(copy.items()) == site.records()
            assert copy.lists_of([person]) == list(
                filter(None, [site.learner.people.entries(person)])
            )
            if chance.random() < 0.3:
                copy.save()


def test_without_a_state_folder_each_process_keeps_its_own_copies(site, tmp_path):
    (tmp_path / "file").touch()
    site = Site(site.url, folder=tmp_path / "file/state")
    write(site)
    copy, people = site.spare.shared_copies(is_guarded=True)
    assert copy.refresh().totals.messages == [60, 60]
    people.refresh(copy.head.epoch)
    assert people.records_of([ANNA])


def test_the_daemon_refits_a_large_store_and_its_workers_map_one_file(site, sink):
    site.cast(HAM, *map(mail.ham, range(100, 1200)))
    port = free_port()
    with Daemon(proxy_table(port, sink.port) + "[daemon]\nworkers = 2\n", site.url) as daemon:
        wait_for(lambda: site.head.fitted_messages == (1160, 60))

        def mapped():
            maps = (Path(f"/proc/{pid}/maps").read_text() for pid in daemon.children()[:2])
            return [set(re.findall(r"(\d+) +\S+/index-\w+\n", each)) for each in maps]

        wait_for(lambda: (found := mapped())[0] and found[0] == found[1])
        send(port, mail.spam())
        assert mail.verdict_of(sink.take().raw) == "spam"
        assert "error" not in daemon.log


def test_a_refit_in_its_own_process_reports_what_stopped_it(redis):
    site = Site(redis.url).train()
    redis.client.hdel("{bayesmilter}:lessons", *list(site.lessons())[:50])
    with pytest.raises(StoreLossError, match="it held 120 and now holds 70"):
        renew_in_a_process(site.settings)
    redis.stop()
    with pytest.raises(StoreError, match="cannot use Redis"):
        renew_in_a_process(site.settings)


@pytest.mark.needs("redis-server")
def test_on_a_cluster_people_and_history_spread_and_a_failover_loses_no_vote():
    with cluster("cluster-node-timeout 1000") as (url, nodes), ExitStack() as stack:
        replicas = [stack.enter_context(replica_of(node)) for node in nodes]
        site = RecordingSite(url).train()
        people = [f"{number}@example.org" for number in range(40)]
        site.deliver(arrived(), *people)
        for person in people:
            write(site, user=person)
        for node in nodes:
            assert node.client.keys("*:people")
            assert node.client.keys("*:history:entries")
        [home] = [n for n, node in enumerate(nodes) if node.client.keys("{bayesmilter}:head")]
        waits = replicas[home].client.info("replication")["slave_repl_offset"]
        site.cast(HAM, arrived(), user=people[0])
        assert "cmdstat_wait" in nodes[home].client.info("commandstats")
        assert replicas[home].client.info("replication")["slave_repl_offset"] > waits
        nodes[home].kill()
        for person in people[1:]:
            site.cast(HAM, arrived(), user=person)
        after = RecordingSite(url.replace(str(nodes[home].port), str(replicas[home].port)))
        assert {vote.person for vote in after.votes()} == {"", *people}
        assert {after.judge(arrived(), person).reason for person in people} == {"rescued"}
        after.assert_sound()


@pytest.mark.needs("dovecot")
def test_first_contact_fetches_only_its_share_and_still_knows_every_rescue(tmp_path):
    with Dovecot() as dovecot:
        site = Site(f"sqlite:///{tmp_path}/store", max_megabytes=21)
        site.upkeep.offer_settings()
        person = Person(dovecot, site)
        person.put("INBOX", *map(mail.ham, range(30)), flags=[SEEN])
        person.put("Junk", *map(mail.spam, range(30)), flags=[SEEN])
        account, session = person.watcher()
        account._count_accounts = lambda: 1000
        while account.work(session):
            pass
        session.log_out()
        assert site.totals() == {"spam": 4, "ham": 4}
        assert (site.label_of(mail.ham(29)), site.label_of(mail.spam(0))) == (HAM, None)
        wait_for(lambda: "body_count=8 " in dovecot.log)
        person.client.move(person.all_in("Junk")[:1], "INBOX")
        person.look()
        assert site.label_of(mail.spam(0)) == HAM


def test_each_account_has_one_daemon_of_those_that_can_read_it(any_url, tmp_path):
    sites = [Site(any_url, prefix=tmp_path.name, folder=tmp_path / name) for name in "abc"]
    daemons = [sharing.Sharing(site.store, site.settings) for site in sites]
    keys = [random.Random(number).randbytes(8) for number in range(600)]
    lists_ = [set(keys[:500]), set(keys[:500]), set(keys[100:])]

    def shares():
        for _ in range(2):
            found = [
                own - each.of_others(own, {}) for each, own in zip(daemons, lists_, strict=True)
            ]
        assert sorted(key for share in found for key in share) == sorted(keys)
        return found

    before = shares()
    assert all(len(share) > 120 for share in before)
    lists_[0] = set()
    assert all(old < new for old, new in zip(before[1:], shares()[1:], strict=True))


@pytest.mark.needs("dovecot")
def test_daemons_share_the_accounts_and_take_over_from_one_that_dies(redis):
    with Dovecot() as dovecot:
        site = Site(redis.url).train()
        people = [Person(dovecot, site) for _ in range(16)]
        tables = dovecot.watch_settings("", 1) + f"users = {[each.user for each in people]}\n"
        with Daemon(tables, redis.url) as one, Daemon(tables, redis.url) as other:

            def shares():
                told = site.store.announcements().values()
                return sorted(len(re.findall(rb'"(?:idle|polling)"', each)) for each in told)

            wait_for(lambda: len(found := shares()) == 2 and sum(found) == 16 and found[0])
            assert b"other daemons have" in one.run("doctor", status=None).stdout
            other.kill()
            for number, person in enumerate(people):
                person.put("Junk", mail.spam(f"moved {number}"))
            wait_for(lambda: site.totals()["spam"] == 76, 60)
            wait_for(lambda: shares() == [16])
            assert sharing.watched_accounts(site.store).keys() == {each.user for each in people}
