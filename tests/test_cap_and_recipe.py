"""The cap and the scoring recipe belong to the store, and the cap keeps what people said."""

import pytest

from bayesmilter.lesson import HAM, SPAM, Basis
from bayesmilter.settings import ScoringSettings, SharedSettings
from bayesmilter.sources import spool
from tests import mail
from tests.kit import Site, folder_of
from tests.servers.basics import wait_for
from tests.servers.daemon import Daemon, run, status


def hams(name, count):
    return [mail.ham(f"{name} {n}") for n in range(count)]


@pytest.fixture
def configured(tmp_path, url):
    def options(text):
        path = tmp_path / f"{abs(hash(text))}.toml"
        path.write_text(text)
        return ["--config", path, "--store", url]

    return options


def test_a_process_without_the_sites_file_goes_by_the_stores_cap(url, monkeypatch):
    monkeypatch.setattr(SharedSettings.__new__, "__defaults__", (0.1, "weighted", 10))
    assert Site(url).writer.head()[1].settings.max_megabytes == 0.1
    Site(url, max_megabytes=5).train(400, 400)
    stranger = Site(url)
    stranger.upkeep.offer_settings()
    stranger.learn(SPAM, mail.spam())
    stranger.upkeep.rebuild()
    assert stranger.totals() == {"spam": 401, "ham": 400}


def test_only_rebuild_lowers_the_cap_or_changes_the_recipe(url, configured, tmp_path):
    site = Site(url, ScoringSettings(words=6), max_megabytes=5).train(400, 400)
    other = configured("[store]\nmax_megabytes = 0.1\n[scoring]\nwords = 150")
    done = run(*other, "learn", "--ham", folder_of(tmp_path / "ham", hams("more", 200)))
    assert done.stdout.startswith(b"200 learned\non lessons held back")
    assert b"the store has words = 6" in done.stderr
    assert b"rebuild" in run(*other, "doctor", status=78).stdout
    assert (site.totals(), site.head.settings) == ({"spam": 400, "ham": 600}, (5, "weighted", 6))
    assert len(site.judge(mail.spam()).words) <= 6
    assert not site.copy.fitted_here

    assert b"dropped" in run(*other, "rebuild").stderr
    found = status("--store", url)
    assert (found["words"], found["max_megabytes"], found["megabytes"] <= 0.1) == (150, 0.1, True)
    assert len(site.judge(mail.spam()).words) > 10


def test_the_daemon_sets_up_a_new_store_and_raises_the_cap_of_a_trained_one(url, tmp_path):
    site = Site(url)
    settings = f'[daemon]\nspool = "{tmp_path}"\n[store]\nmax_megabytes = %s\n[scoring]\nwords = %d'
    with Daemon(settings % (0.5, 6), url) as daemon:
        wait_for(lambda: site.head.settings == (0.5, "weighted", 6))
        site.train()
        daemon.reload(settings % (200, 8))
        wait_for(lambda: "the store has words = 6" in daemon.log)
        assert site.head.settings == (200, "weighted", 6)


def test_a_dump_carries_the_stores_settings(url, tmp_path):
    source = Site(f"sqlite:///{tmp_path}/source", ScoringSettings(words=6), max_megabytes=500)
    Site(url).restore(source.train().dump())
    assert Site(url).head.settings == (500, "weighted", 6)


def test_restoring_an_older_dump_does_not_bring_back_a_lower_cap(url, site, configured, tmp_path):
    (tmp_path / "dump").write_bytes(site.dump())
    settings = f'[daemon]\nspool = "{tmp_path}/spool"\n[store]\nmax_megabytes = 500'
    run(*configured(settings), "restore", "--force", tmp_path / "dump")
    assert Site(url).head.settings.max_megabytes == 500
    with Daemon(settings, url) as daemon:
        wait_for(lambda: list(daemon.folder.glob("head-*")))
        run("--store", url, "restore", "--force", tmp_path / "dump")
        assert wait_for(lambda: Site(url).head.settings.max_megabytes == 500)


@pytest.mark.parametrize(
    ("user", "basis"), [("", Basis.BULK), ("anna", Basis.BULK), ("bob", Basis.INFERRED)]
)
def test_rescues_outlive_ordinary_ham(tmp_path, user, basis):
    site = Site(f"sqlite:///{tmp_path}/s", max_megabytes=1).train(300, 60)
    site.learn(HAM, *hams("rescued", 508), user="anna", at=1000)
    for lot in range(4):
        site.learn(HAM, *hams(lot, 1000), user=user, basis=basis)
    assert sum(vote.basis is Basis.STATED for vote in site.votes("anna")) == 508
    assert site.totals()["spam"] == 300
    assert (site.head.dropped[Basis.STATED], site.head.dropped[basis] > 1000) == (0, True)
    assert sum(site.head.dropped) + site.head.lessons == 360 + 508 + 4000


def test_one_persons_flood_leaves_the_others_their_share(tmp_path):
    site = Site(f"sqlite:///{tmp_path}/s", max_megabytes=0.5).train(100, 0)
    site.learn(HAM, *hams("bob's", 100), user="bob", at=1000)
    site.learn(HAM, *hams("anna's", 3000), user="anna")
    assert (len(site.votes("bob")), len(site.votes("anna")) < 2000) == (100, True)


def test_a_held_burst_is_dropped_before_anyone_elses_lessons(tmp_path):
    site = Site(f"sqlite:///{tmp_path}/s", max_megabytes=0.3).train(200, 200)
    site.learn(SPAM, *hams("dragged", 2000), user="careless")
    assert site.totals() == {"spam": 200, "ham": 200}
    assert site.head.size <= 300_000


def test_learn_and_status_say_what_was_dropped(configured, tmp_path):
    options = configured("[store]\nmax_megabytes = 0.1")
    run(*options, "learn", "--ham", folder_of(tmp_path / "few", hams("corrected", 20)))
    printed = run(
        *options, "learn", "--ham", folder_of(tmp_path / "many", hams("bulk", 600))
    ).stdout
    found = status(*options)
    lost = 620 - found["ham_messages"]
    assert found["dropped"] == {"inferred": 0, "bulk": lost, "stated": 0}
    told = f"{lost} lessons (0 stated by people, {lost} bulk-loaded, 0 inferred)".encode()
    assert printed.startswith(b"600 learned\ndropped " + told)
    assert told in run(*options, "status").stdout
    assert run(*options, "learn", "--ham", tmp_path / "few").stdout == b"20 unchanged\n"


def test_the_daemon_logs_what_it_drops(url, tmp_path):
    with Daemon(
        f'[daemon]\nspool = "{tmp_path}/spool"\n[store]\nmax_megabytes = 0.1', url
    ) as daemon:
        for raw in hams("sent", 400):
            spool.leave(tmp_path / "spool", "sent", "anna", raw)
        assert wait_for(lambda: "warning: dropped" in daemon.log)
