"""How the accounts of one `[[imap]]` table are doing. The watcher writes, and any thread reads."""

STATES = ("starting", "idle", "polling", "failing", "elsewhere")  # the last: another daemon's


class TableProgress:
    def __init__(self, host: str) -> None:
        self.host = host
        self.listing_problem: str | None = None  # None until the users have been asked for
        self.states: dict[str, str] = {}  # by user
        self.problems: dict[str, str] = {}  # why an account fails, or what one that works lacks

    def set(self, user: str, state: str, problem: str = "") -> None:
        self.states[user], self.problems[user] = state, problem

    def remove(self, user: str) -> None:
        del self.states[user], self.problems[user]

    def accounts(self) -> dict[str, tuple[str, str]]:
        """The state and the problem of each that is this daemon's."""
        states = [each for each in list(self.states.items()) if each[1] != "elsewhere"]
        return {user: (state, self.problems.get(user, "")) for user, state in states}

    def having(self, *states: str) -> list[str]:
        return [user for user, state in list(self.states.items()) if state in states]

    @property
    def outage(self) -> str:
        """Why nothing is known to be learned from this table, if that is so."""
        if self.listing_problem or self.having("idle", "polling"):
            return self.listing_problem or ""
        if failing := self.having("failing"):
            return f"no account works ({self.problems.get(failing[0])})"
        return "" if self.having("elsewhere") else "no account has been tried yet"
