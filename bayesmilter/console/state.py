"""What the pages share: the site, the daemon's report, and the way that an action ends."""

import logging
import threading
from collections.abc import Sequence
from typing import Any, cast

from flask import current_app, g, redirect
from flask.typing import ResponseReturnValue

from bayesmilter import control
from bayesmilter.console.guard import client
from bayesmilter.imap import sharing
from bayesmilter.model.teachers import Teachers
from bayesmilter.site import Site

log = logging.getLogger(__name__)

_REPORT_SECONDS = 3


class State:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.teachers = Teachers(site.copy)
        self.lock = threading.RLock()  # around all that moves the site's copies on

    def daemon_report(self) -> dict[str, Any] | None:
        try:
            return control.ask(self.site.settings, "report", _REPORT_SECONDS)
        except OSError:
            return None

    def watched_accounts(self) -> dict[str, tuple[str, str]]:
        """Each one's state and problem, by the name of its mailbox."""
        person = self.site.directory().person
        watched = sharing.watched_accounts(self.site.store)
        return {person(user).names[0]: how for user, how in watched.items()}


def state() -> State:
    return cast(State, current_app.extensions["state"])


def done(command: str, notices: Sequence[str], page: str) -> ResponseReturnValue:
    """Log the action as the command that it stands for, and show its result on that page."""
    log.info("console: %s, from %s: %s", command, client(), "; ".join(notices))
    g.session.notices += notices
    return redirect(page, 303)
