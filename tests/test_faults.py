"""A short, seeded run of the fault benchmark."""

import pytest

from bench.faults import MODES, Trial


@pytest.mark.needs("postfix", "redis-server")
@pytest.mark.parametrize("mode", MODES)
def test_nothing_is_lost_damaged_or_bounced(mode):
    account = Trial(mode, count=1000, seed=1).run()
    assert account["accepted"] == 1000
    assert account["faults"] >= 6
    harms = ("lost", "damaged", "bounced", "unexplained", "false alarms", "lessons wrong")
    assert {harm: account[harm] for harm in harms if account[harm]} == {}
