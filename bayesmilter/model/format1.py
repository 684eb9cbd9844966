"""Read a lesson that format 1 stored. It has one teacher, and at most one that it overruled."""

import struct

from bayesmilter.lesson import HAM, SPAM, Basis, Lesson, Vote
from bayesmilter.message.addresses import folded

OVERRULED = "overruled"

_FIXED = struct.Struct("<QIbbH")
_BASES = {
    "in place": Basis.INFERRED,
    "sent": Basis.INFERRED,
    "command": Basis.BULK,
    "trap": Basis.BULK,
}


def decode_lesson(identity: bytes, stored: bytes) -> Lesson:
    serial, time, label, earlier_label, length = _FIXED.unpack_from(stored)
    end = _FIXED.size + length
    person, earlier_person, source = stored[_FIXED.size : end].decode().split("\n")
    person, earlier_person = folded(person), folded(earlier_person)
    votes = [Vote(person, label, _BASES.get(source, Basis.STATED), source, time)]
    if earlier_label in (HAM, SPAM):
        # How it was cast was not kept. As inferred, it stays overruled and still returns on undo.
        votes.insert(0, Vote(earlier_person, earlier_label, Basis.INFERRED, OVERRULED, time))
    return Lesson(identity, stored[end:], tuple(votes), label, serial, 1, 1)
