"""The configured store and what works on it, for the commands and the console alike."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

from bayesmilter.errors import ConfigError
from bayesmilter.filter import Filter
from bayesmilter.learner import Learner, Observer, ParseTracker
from bayesmilter.lesson import Lesson
from bayesmilter.model import notices
from bayesmilter.model.head import Head
from bayesmilter.model.local_copy import LocalCopy
from bayesmilter.model.losses import serious_loss
from bayesmilter.model.spare_copy import SpareCopy
from bayesmilter.model.upkeep import Upkeep
from bayesmilter.model.writing import Writer
from bayesmilter.people import lists
from bayesmilter.people.directory import Directory
from bayesmilter.people.local_copy import PeopleCopy
from bayesmilter.people.writing import PeopleWriter
from bayesmilter.servers.aliases import Aliases
from bayesmilter.settings import Settings
from bayesmilter.store import open_store

if TYPE_CHECKING:
    from bayesmilter.history.search import History


class Site:
    """Nothing is read until it is asked for."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = open_store(settings.store)
        self.writer = Writer(self.store, settings.stated)
        self.copy = LocalCopy(self.store)
        self.people = PeopleCopy(self.store)
        self.aliases = Aliases(settings)
        self.directory = self.aliases.directory
        self.upkeep = Upkeep(self.writer, self.copy)
        self.spare = SpareCopy(self.store, settings.store)

    @cached_property
    def learner(self) -> Learner:
        return learner_for(self.writer, self.settings, self.directory, self._words_pass)

    @cached_property
    def history(self) -> History:
        from bayesmilter.history.search import History

        if not self.settings.history:
            raise ConfigError(
                "no history is kept; add a [history] table to the configuration, and reload"
            )
        return History(self.store.history, self.settings.history, self.directory)

    def filter_for(
        self, recipients: Sequence[str], copy: LocalCopy, traces: bool = False
    ) -> Filter:
        """With these people's records as they are now, and nobody else's."""
        people = [each for to in recipients for each in self.directory().reached_by(to, False)]
        self.people.read_for([name for person in people for name in person.all_names])
        return Filter(copy, self.people, self.directory, self.settings, traces)

    def loss(self, head: Head) -> list[str]:
        """The notice, if the store is known to have lost lessons."""
        loss = serious_loss(self.spare.head(), head)
        return [str(loss)] if loss else []

    def warnings(self, head: Head) -> list[str]:
        """All but those of held bursts."""
        return [
            *self.loss(head),
            *notices.training_gaps(head, self.settings.scoring.min_messages),
            *notices.unapplied_settings(head, self.settings.stated),
        ]

    def edit_list(self, person: str, given: Sequence[str], ruling: str, remove: bool) -> list[str]:
        """Returns a sentence for each entry. With no person it is the site's list."""
        entries = list(dict.fromkeys(map(lists.parse_entry, given)))
        if loss := serious_loss(self.spare.head(), self.writer.head()[1]):
            raise loss  # the daemons do not follow the store until that is dealt with
        before = self.learner.people.entries(person)
        self.learner.people.edit_list(person, entries, ruling, remove)
        return [
            lists.outcome(entry, before.get(entry), ruling, remove, person) for entry in entries
        ]

    def undo(self, person: str, since: int) -> list[str]:
        if outcomes := self.learner.undo(person, since):
            self.upkeep.refit()
        return outcomes

    def _words_pass(self, lesson: Lesson) -> bool:
        self.copy.refresh()
        return Filter(self.copy, self.people, self.directory, self.settings).words_pass(lesson)


def learner_for(
    writer: Writer,
    settings: Settings,
    directory: Callable[[], Directory],
    words_pass: Callable[[Lesson], bool],
    observer: Observer | None = None,
    tracker: ParseTracker | None = None,
) -> Learner:
    people = PeopleWriter(writer.store, settings, directory, words_pass)
    if not settings.history:
        return Learner(writer, people, observer, tracker=tracker)
    from bayesmilter.history.acts import follow_votes
    from bayesmilter.history.search import History

    history = History(writer.store.history, settings.history, directory)
    return Learner(writer, people, observer, partial(follow_votes, history, settings), tracker)
