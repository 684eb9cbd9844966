"""One person cannot hurt the others, and honest people are not held back."""

import random
import shlex
import time

import pytest

from bayesmilter.lesson import HAM, SPAM, Basis
from bayesmilter.sources import spool
from tests import mail
from tests.kit import Site, folder_of
from tests.servers.basics import wait_for
from tests.servers.daemon import run, status
from tests.servers.running import Running

PROBES = [mail.message(label, f"probe {n}") for n in range(50) for label in (HAM, SPAM)]
DAY = 86400


def dragged(label, count=300):
    """Mail that is not what `label` says."""
    return [mail.message(1 - label, f"dragged {n}") for n in range(count)]


def scores(site):
    return [site.judge(raw).score for raw in PROBES]


def bursts(site):
    return [burst[:3] for burst in site.head.bursts]


@pytest.fixture
def empty(tmp_path):
    return Site(f"sqlite:///{tmp_path}/s")


@pytest.mark.parametrize(("label", "count"), [(SPAM, 5), (SPAM, 300), (HAM, 12), (HAM, 300)])
@pytest.mark.parametrize("size", [20, 60, 2000])
def test_a_wrong_drag_changes_nobodys_scores_at_any_size(empty, size, count, label):
    before = scores(empty.train(size, size))
    empty.cast(label, *dragged(label, count), user="careless")
    assert scores(empty) == before  # even before the refit
    empty.upkeep.run()
    assert (scores(empty), bursts(empty)) == (before, [("careless", label, count)])
    empty.assert_sound()


@pytest.mark.parametrize(("user", "basis"), [("", Basis.BULK), ("bob", Basis.INFERRED)])
def test_dragging_the_very_mail_that_others_taught_leaves_it_ham(empty, user, basis):
    empty.learn(SPAM, *map(mail.spam, range(60)))
    empty.learn(HAM, *map(mail.ham, range(60)), user=user, basis=basis)
    before = scores(empty)
    empty.learn(SPAM, *map(mail.ham, range(60)), user="careless")
    assert (scores(empty), empty.totals()) == (before, {"spam": 60, "ham": 60})


def test_one_person_cannot_dispute_all_of_anothers_spam_away(empty):
    empty.learn(SPAM, *map(mail.spam, range(60)), user="anna")
    empty.learn(HAM, *map(mail.ham, range(60)), user="anna")
    before = scores(empty)
    empty.learn(HAM, *map(mail.spam, range(60)), user="careless")
    assert (scores(empty), bursts(empty)) == (before, [("careless", HAM, 60)])


def test_a_drag_that_came_first_is_held_once_the_others_have_taught(empty):
    empty.learn(SPAM, *dragged(SPAM), user="careless")
    for person in ("anna", "bob"):
        for label in (HAM, SPAM):
            empty.learn(
                label, *(mail.message(label, f"{person} {n}") for n in range(40)), user=person
            )
    assert bursts(empty) == [("careless", SPAM, 300)]
    assert [empty.judge(raw).kind for raw in PROBES] == ["ham", "spam"] * 50


def test_a_drag_by_the_only_person_who_reports_spam_is_held(empty):
    empty.learn(HAM, *map(mail.ham, range(60)))
    empty.learn(SPAM, *map(mail.spam, range(60)), user="careless", at=int(time.time()) - DAY)
    before = scores(empty)
    empty.learn(SPAM, *dragged(SPAM), user="careless")
    assert (scores(empty), bursts(empty)) == (before, [("careless", SPAM, 300)])


def test_wrong_votes_among_right_ones_are_held_alone(site):
    mixed = [*dragged(SPAM, 50), *(mail.spam(f"right {n}") for n in range(150))]
    random.Random(0).shuffle(mixed)
    site.learn(SPAM, *mixed, user="careless")
    assert (bursts(site), site.totals()["spam"]) == ([("careless", SPAM, 50)], 210)


def test_a_habit_of_one_a_day_is_held_too(empty):
    empty.train(600, 600)
    for day, raw in enumerate(dragged(SPAM, 40)):
        empty.learn(SPAM, raw, user="careless", at=1 + day * DAY)
        assert empty.totals()["spam"] <= 605
        assert not any(empty.judge(probe).is_spam for probe in PROBES[::2])
    assert empty.totals()["spam"] <= 603


def test_a_site_of_one_person_trains_fully(empty, tmp_path):
    unnamed = Site(f"sqlite:///{tmp_path}/unnamed")
    for site, user in ((empty, "anna"), (unnamed, "")):
        site.learn(HAM, *map(mail.ham, range(60)), user=user)
        site.learn(SPAM, *map(mail.spam, range(60)), user=user)
        site.learn(SPAM, *dragged(SPAM, 30), user=user)
    assert (scores(empty), bursts(empty)) == (scores(unnamed), [])


def test_honest_people_train_as_fully_as_a_bulk_load(empty, site):
    for label in (SPAM, HAM):
        for person in range(6):
            own = (mail.message(label, n) for n in range(person, 60, 6))
            empty.learn(label, *own, user=f"person {person}")
    empty.upkeep.refit()
    assert (scores(empty), bursts(empty)) == (scores(site), [])


@pytest.mark.parametrize("reporter", ["anna", "careless"])
def test_one_honest_report_catches_the_near_copy_even_after_a_burst(site, reporter):
    site.learn(SPAM, *dragged(SPAM), user="careless", at=int(time.time()) - 600)
    near_copy = mail.disguised(SPAM, 1, copy=1)
    assert site.judge(near_copy).kind == "ham"
    site.learn(SPAM, mail.disguised(SPAM, 1), user=reporter)
    assert site.judge(near_copy).is_spam
    site.upkeep.refit()
    assert (site.judge(near_copy).is_spam, bursts(site)) == (True, [("careless", SPAM, 300)])


@pytest.mark.parametrize("label", [SPAM, HAM])
def test_many_corrections_of_one_new_kind_of_mail_count(site, label):
    def new_kind(copy):
        return mail.compose(
            f"{' '.join(f'novel{n}' for n in range(40))} {mail.text(1 - label, 1, 30)} {copy}"
        )

    assert site.judge(new_kind(99)).is_spam != label
    site.learn(label, *map(new_kind, range(30)), user="anna")
    assert (site.judge(new_kind(99)).is_spam, bursts(site)) == (label, [])


def test_a_few_rescues_count_however_much_they_look_like_spam(site):
    rescued = dragged(HAM, 9)
    site.learn(HAM, *rescued, user="anna")
    assert (any(site.judge(raw).is_spam for raw in rescued), bursts(site)) == (False, [])


def test_many_copies_of_one_message_do_not_excuse_the_rest_of_a_drag(site):
    before = scores(site)
    copies = (mail.disguised(SPAM, 1, copy) for copy in range(1000))
    site.learn(SPAM, *copies, *dragged(SPAM, 100), user="careless")
    assert scores(site) == before


def test_votes_are_released_when_others_agree(site):
    site.learn(SPAM, *dragged(SPAM, 30), user="anna")
    assert site.totals()["spam"] == 60
    site.learn(SPAM, *dragged(SPAM, 30), user="bob")
    assert (bursts(site), any(vote.is_held for vote in site.votes())) == ([], False)


def test_learn_and_status_name_the_burst_and_the_command_that_undoes_it(site, tmp_path):
    store, before = ["--store", site.url], scores(site)
    folder = folder_of(tmp_path / "junk", dragged(SPAM))
    assert b"burst of 300 spam votes by o'hara" in (
        run(*store, "learn", "--spam", "--user", "o'hara", folder).stdout
    )
    found = status(*store)
    assert [(each["user"], each["votes"]) for each in found["bursts"]] == [("o'hara", 300)]
    [warning] = found["warnings"]
    command = shlex.split(warning.split("`")[1])[1:]
    assert run(*store, *command).stdout.count(b"command (held)") == 300
    assert run(*store, *command, "--undo").stdout == b"300 forgotten\n"
    assert (status(*store)["warnings"], scores(site)) == ([], before)


def test_the_daemon_holds_a_burst_and_logs_it(site, sink):
    with Running(sink, site.url) as daemon:
        for raw in dragged(SPAM):
            spool.leave(daemon.folder / "spool", "spam", "careless", raw)
        wait_for(lambda: "burst of 300 spam votes by careless" in daemon.log)
        assert daemon.metric("held_votes") == 300
        wait_for(lambda: [daemon.verdict(raw) for raw in PROBES] == ["ham", "spam"] * 50)
