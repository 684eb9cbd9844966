"""A model as bytes: JSON facts, the sorted tokens, their counts, and each lesson's weight.

In the store the arrays are compressed. Format 1 has the same layout, plain and with fewer facts.
"""

import json
from itertools import chain
from typing import Annotated, Any

import cramjam
import msgspec
import numpy as np
from numpy.typing import NDArray

from bayesmilter.bayes.counts import Counts
from bayesmilter.bayes.method import Totals
from bayesmilter.bayes.model import METHODS, Model
from bayesmilter.errors import detect_corruption
from bayesmilter.frames import join_frames, split_frames
from bayesmilter.message.tokens import FIRST_OF_VERSION_2
from bayesmilter.model.head import Position
from bayesmilter.settings import MAX_WORDS

_ByLabel = tuple[int, int]


def encode_snapshot(model: Model, position: Position, compress: bool = False) -> bytes:
    hashes, rows = model.counts.export()
    totals = model.totals
    # Counts seldom need all their bits.
    narrow = rows.astype(np.min_scalar_type(rows.max(initial=0)).newbyteorder("<"))
    facts = {
        "recipe": f"{type(model.method).__name__.lower()} {model.method.words}",
        "position": position,
        "totals": [totals.messages, totals.sums.tolist(), totals.calibrated_prior],
        "ignored": [totals.marks.tolist(), totals.unfounded.tolist(), totals.ignored_from],
        "worst_ham": totals.worst_ham,
        "trials": [totals.trials, totals.failures],
        "type": narrow.dtype.str,
        "is_compressed": compress,
        "contradictions": list(model.contradictions.items()),
    }
    weights = np.fromiter(chain.from_iterable(model.weights.items()), "<i8")
    if compress:
        hashes = np.diff(hashes, prepend=np.uint32(0))
    arrays = hashes.astype("<u4", copy=False), narrow, weights
    pieces = map(_compressed if compress else np.ndarray.tobytes, arrays)
    return join_frames([json.dumps(facts).encode(), *pieces])


class _Header(msgspec.Struct):
    """The defaults are for format 1."""

    position: Position
    totals: tuple[_ByLabel, list[float], float]
    type: Annotated[str, msgspec.Meta(pattern=r"^[<|][ui][1248]$")]
    ignored: tuple[list[int], list[int], int] = ([], [], FIRST_OF_VERSION_2)
    worst_ham: float = 0
    trials: tuple[_ByLabel, _ByLabel] = ((0, 0), (0, 0))
    is_compressed: bool = False
    contradictions: tuple[tuple[tuple[str, bool | int], int], ...] = ()


@detect_corruption("a corrupt snapshot")
def decode_snapshot(stored: bytes) -> tuple[Model, Position]:
    described, hashes, rows, weights = split_frames(stored)
    header = msgspec.convert(json.loads(described), _Header)
    method, words = recipe_of(stored)
    model = Model(METHODS[method](words))
    read: Any = _expanded if header.is_compressed else np.frombuffer
    tokens = read(hashes, "<u4")
    tokens = tokens.cumsum(dtype=np.uint32) if header.is_compressed else tokens
    if (tokens[1:] <= tokens[:-1]).any():
        raise ValueError("the tokens are not sorted")
    model.counts = Counts(
        tokens, read(rows, header.type).reshape(len(tokens), model.method.columns)
    )
    pairs = read(weights, "<i8").astype(np.int64).data
    model.weights = dict(zip(pairs[::2], pairs[1::2], strict=True))
    messages, sums, prior = header.totals
    sums_array = np.array(sums, np.float64).reshape(model.totals.sums.shape)
    totals = model.totals = Totals(list(messages), sums_array, prior)
    *ignored, totals.ignored_from = header.ignored
    totals.marks, totals.unfounded = (np.array(each, np.uint32) for each in ignored)
    totals.worst_ham = header.worst_ham
    totals.trials, totals.failures = map(list, header.trials)
    model.contradictions.update(dict(header.contradictions))
    return model, header.position


def _compressed(array: NDArray[Any]) -> bytes:
    """The numbers' high bytes are mostly zero, so like bytes are put together first."""
    planes = array.reshape(-1).view(np.uint8).reshape(-1, array.itemsize).T
    return bytes(cramjam.zstd.compress(planes.tobytes(), level=1))


def _expanded(stored: bytes, type_: str) -> NDArray[Any]:
    planes = np.frombuffer(memoryview(cramjam.zstd.decompress(stored)), np.uint8)
    return np.stack(list(planes.reshape(np.dtype(type_).itemsize, -1)), axis=1).view(type_).ravel()


@detect_corruption("a corrupt snapshot")
def recipe_of(stored: bytes) -> tuple[str, int]:
    """The method, and the number of words, that the counts were made for."""
    method, words = json.loads(next(split_frames(stored)))["recipe"].split()
    if method not in METHODS or not 0 < int(words) <= MAX_WORDS:
        raise ValueError(f"recipe {method} {words} is unknown")
    return method, int(words)
