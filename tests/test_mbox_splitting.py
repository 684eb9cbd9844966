"""An unquoted "From " line in a body does not split a message, and a separator always does."""

import gzip
import random
import struct

import pytest

from bayesmilter.cli import bulk
from bayesmilter.errors import DataError
from bayesmilter.sources import compression, mail_files
from bayesmilter.sources.mbox import find_message_starts

SEPARATOR = b"From kim@sender.example Tue Jan  5 10:00:00 2027\n"
HEADER = b"From: Kim <kim@sender.example>\nTo: anna@example.org\nSubject: Hello\n"
PLAIN = HEADER + b"\nThe minutes are in the shared folder.\n"
PATCH = b"From %s Mon Sep 17 00:00:00 2001\n%s\n-open\n+close\n" % (b"5a" * 20, HEADER)
QUOTED = b"See below.\n\n" + SEPARATOR + PLAIN
MULTIPART_START = HEADER + b'Content-Type: multipart/mixed;\n boundary="cut"\n\n--cut\n\n'

MESSAGES = {
    "git patch": HEADER + b"\nHere it is.\n\n" + PATCH,
    "patch series": HEADER + b"\n" + PATCH + b"\n" + PATCH,
    "prose": HEADER + b"\nThe room is booked\n\nFrom 10:00 until noon\nSubject: budget\n",
    "address in prose": HEADER + b"\nA reply\n\nFrom kim@sender.example\nNote: none\n",
    "introduced quote": HEADER + b"\nKim wrote:\n" + SEPARATOR + PLAIN,
    "forwarded": HEADER + b"\n----- Forwarded message -----\n" + SEPARATOR + PLAIN,
    "Content-Length": HEADER + b"Content-Length: %d\n\n%s" % (len(QUOTED), QUOTED),
    "wrong Content-Length": HEADER + b"Content-Length: 60\n\nShort.\n",
    "attached mbox": MULTIPART_START + QUOTED + b"\n" + SEPARATOR + PLAIN + b"\n--cut--\n",
    "truncated multipart": MULTIPART_START + b"It ends here\n",
    "plain": PLAIN,
}


def read_messages(path):
    spans = mail_files.find([str(path)])
    return [message.raw for span in spans for message in mail_files.read(span)]


@pytest.mark.parametrize("name", MESSAGES)
def test_a_message_stays_whole_alone_and_among_others(tmp_path, name):
    for raws in ([MESSAGES[name]], [PLAIN, MESSAGES[name], PLAIN], [MESSAGES[name]] * 2):
        expected = [SEPARATOR + raw + b"\n" for raw in raws]
        (tmp_path / "mbox").write_bytes(b"".join(expected))
        assert read_messages(tmp_path / "mbox") == expected


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize("span_bytes", [500, 1 << 20])
def test_any_sequence_of_messages_is_split_at_its_separators(
    tmp_path, monkeypatch, newline, span_bytes
):
    monkeypatch.setattr(mail_files, "_SPAN_BYTES", span_bytes)
    body = QUOTED.replace(b"\n", newline)
    expected = [
        (SEPARATOR + raw + b"\n")
        .replace(b"\n", newline)
        .replace(b"Length: %d" % len(QUOTED), b"Length: %d" % len(body))
        for raw in random.Random(0).choices(list(MESSAGES.values()), k=300)
    ]
    (tmp_path / "mbox").write_bytes(b"".join(expected))
    assert read_messages(tmp_path / "mbox") == expected


@pytest.mark.parametrize(
    "separator",
    [
        PATCH.partition(b"\n")[0] + b"\n",
        b"From 1700000000000000000@xxx Tue Jan 05 10:00:00 +0000 2027\n",
        b"From kim at sender.example  Tue Jan  5 10:00:00 2027\n",
        b"From - Tue, 05 Jan 2027 10:00:00 GMT\n",
        b"From ???@??? Tue Jan 05 10:00:00 2027\n",
        b"From MAILER-DAEMON\n",
    ],
)
@pytest.mark.parametrize("padding", [b"", b"\n"])
def test_each_dialect_is_split_with_or_without_a_blank_line(tmp_path, separator, padding):
    expected = [separator + PLAIN + padding] * 3 + [SEPARATOR + PLAIN]
    (tmp_path / "mbox").write_bytes(b"".join(expected))
    assert read_messages(tmp_path / "mbox") == expected


def test_an_mbox_with_cr_line_ends_is_split(tmp_path):
    expected = [SEPARATOR + PLAIN + b"\n"] * 3
    (tmp_path / "mbox").write_bytes(b"".join(expected).replace(b"\n", b"\r"))
    assert read_messages(tmp_path / "mbox") == expected


class CountingBytes(bytes):
    """Counts the bytes that are copied or searched through its methods."""

    byte_count = 0

    def __getitem__(self, index):
        result = super().__getitem__(index)
        self.byte_count += len(result)
        return result

    def find(self, text, start, end):
        index = super().find(text, start, end)
        self.byte_count += (min(end, len(self)) if index < 0 else index) - start
        return index

    def rfind(self, text, start, end):
        self.byte_count += end - start
        return super().rfind(text, start, end)


@pytest.mark.parametrize(
    "unit",
    [SEPARATOR + b"To: x\n", SEPARATOR + PLAIN + b"--cut\n", SEPARATOR + MULTIPART_START, PATCH],
    ids=range(4),
)
def test_splitting_takes_linear_work(unit):
    byte_counts = []
    for unit_count in (200, 2000):
        mbox = CountingBytes(SEPARATOR + MULTIPART_START + unit * unit_count)
        list(find_message_starts(mbox))
        byte_counts.append(mbox.byte_count)
    assert byte_counts[1] < 12 * byte_counts[0]


def test_a_huge_file_is_refused_and_not_truncated(tmp_path):
    with (tmp_path / "file").open("wb") as file:
        file.write(b"\1\1\1\1\n" + PLAIN)
        file.truncate(3 << 30)
    [span] = mail_files.find([str(tmp_path / "file")])
    assert ["split it" in message.problem for message in mail_files.read(span)] == [True]


def test_an_lz4_file_cannot_choose_a_huge_block_size():
    block = b"\x10a"
    content = b"Dovecot-LZ4\r*\x9b\xc5" + struct.pack(">II", 400 << 20, len(block)) + block
    with pytest.raises(DataError, match="damaged"):
        compression.decompressed(content)


def test_compressed_files_are_not_all_held_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "_MAX_PENDING_BYTES", 100_000)
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    for index in range(10):
        (tmp_path / f"{index}.gz").write_bytes(gzip.compress(PLAIN + b"x" * 60_000))
    spans = {"all": mail_files.find([str(tmp_path)])}
    assert list(bulk.process(spans, lambda _, messages: [len(messages)], "")) == [[2] * 5]
