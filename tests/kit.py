"""A filter and a learner on one store, and small helpers that many tests use."""

import io
import socket
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from bayesmilter import config
from bayesmilter import site as sites
from bayesmilter.delivery import Delivery
from bayesmilter.filter import Filter
from bayesmilter.lesson import HAM, SPAM, Basis, Lesson, Vote
from bayesmilter.message.tokens import FIELD_BASE, tokenize
from bayesmilter.model import backup
from bayesmilter.model.audit import discrepancies
from bayesmilter.model.reading import read_head, read_lessons
from bayesmilter.settings import StoreSettings
from tests import mail
from tests.servers.basics import HOST


class Site(sites.Site):
    """What one process sees of a store."""

    stores_to_close: ClassVar = []  # of every instance; conftest.py closes them after each test

    def __init__(self, url, scoring=None, tables="", **store):
        settings = config.parse(tables, Path("bayesmilter.toml"))
        store = StoreSettings(url=url, **store)
        super().__init__(replace(settings, store=store, scoring=scoring or settings.scoring))
        self.stores_to_close.append(self.store)
        self.url = url
        self._filter = Filter(self.copy, self.people, self.directory, self.settings)

    def cast(self, label, *messages, user="", basis=None, at=None):
        """Unless told otherwise, a person states a vote and the site loads in bulk."""
        if basis is None:
            basis = Basis.STATED if user else Basis.BULK
        vote = Vote.now(user, label, basis, "test")
        vote = vote._replace(time=at or vote.time)
        return self.learner.cast([Lesson.of(raw, vote) for raw in messages])

    def learn(self, label, *messages, **how):
        outcomes = self.cast(label, *messages, **how)
        self.upkeep.run()
        return outcomes

    def train(self, spam=60, ham=60):
        self.learn(SPAM, *map(mail.spam, range(spam)))
        self.learn(HAM, *map(mail.ham, range(ham)))
        return self

    def decide(self, raw, *recipients, **delivery):
        self.copy.refresh()
        self.people.refresh(self.copy.head.epoch)
        recipients = [each.encode() for each in recipients]
        return self._filter.judge(Delivery(raw, recipients=recipients, **delivery), explain=True)

    def judge(self, raw, *recipients, **delivery):
        return self.decide(raw, *recipients, **delivery).shared

    def filter_with(self, settings):
        return Filter(self.copy, self.people, self.directory, settings)

    @property
    def head(self):
        return read_head(self.store)[1]

    def totals(self):
        ham, spam = self.head.messages
        return {"spam": spam, "ham": ham}

    def lessons(self):
        return dict(read_lessons(self.store)[1])

    def notes(self):
        return dict(self.store.scan_notes())

    def records(self):
        return dict(self.store.scan_people())

    def votes(self, person=None):
        return [vote for _, vote in self.learner.votes(person)]

    def label_of(self, raw):
        lesson = self.lessons().get(Lesson.of(raw).identity)
        return lesson and lesson.label

    def counts(self):
        hashes, rows = self.copy.refresh().counts.export()
        return dict(zip(hashes.tolist(), rows.tolist(), strict=True))

    def dump(self):
        return b"".join(backup.dump(self.writer, self.copy)[1])

    def restore(self, dumped, overwrite=False):
        backup.restore(self.writer, io.BytesIO(dumped), overwrite)

    def assert_sound(self):
        assert list(discrepancies(self.copy)) == []


def folder_of(path, messages):
    path.mkdir(parents=True)
    for number, raw in enumerate(messages):
        (path / f"{number}.eml").write_bytes(raw)
    return path


def words_of(raw):
    [tokens] = tokenize([raw])
    return set(tokens.labels(list(range(len(tokens.hashes)))))


def text_tokens(text):
    return {token for token in hashes_of(b"\n" + text.encode()) if token < FIELD_BASE}


def hashes_of(raw):
    return set(tokenize([raw])[0].hashes.tolist())


def hashes_and_runs(repeats):
    """As in `Tokens`, from how often each hash occurs."""
    hashes = sorted(repeats)
    runs = [n == 0 for each in hashes for n in range(repeats[each])]
    return np.array(hashes, np.uint32), np.array([*runs, True])


class Smtp:
    """A client that sends exactly the bytes that it is given."""

    def __init__(self, port, source=HOST, hello=b"EHLO"):
        self.socket = socket.create_connection((HOST, port), 60, (source, 0))
        self._lines = self.socket.makefile("rb")
        self.greeting = self.reply()
        self.offer = (
            self.say(hello + b" client.example") if self.greeting.startswith(b"220") else b""
        )

    def reply(self):
        text = line = self._lines.readline()
        while line[3:4] == b"-":
            text += (line := self._lines.readline())
        return text

    def say(self, line):
        self.socket.sendall(line + b"\r\n")
        return self.reply()

    def begin(
        self, sender=b"MAIL FROM:<kim@sender.example>", recipients=(b"RCPT TO:<anna@example.org>",)
    ):
        for line in (sender, *recipients, b"DATA"):
            if not (reply := self.say(line)).startswith((b"2", b"3")):
                break
        return reply

    def send(self, raw, *envelope):
        """Returns the last reply."""
        if not (reply := self.begin(*envelope)).startswith(b"354"):
            return reply
        return self.say((b"\r\n" + raw).replace(b"\r\n.", b"\r\n..")[2:] + b".")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._lines.close()
        self.socket.close()


def send(port, raw, *envelope):
    with Smtp(port) as client:
        return client.send(raw, *envelope)


def exchange(port, request, finish=False):
    with socket.create_connection((HOST, port), 30) as client:
        client.sendall(request)
        if finish:
            client.shutdown(socket.SHUT_WR)
        try:
            return client.makefile("rb").read()
        except ConnectionResetError:
            return b""
