"""Remove credentials from the errors of an IMAP client, since a server can quote any command."""

import base64
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from imapclient.exceptions import IMAPClientAbortError, IMAPClientError

# A server may truncate or wrap what it quotes, so any substring of this length is a match.
_MIN_MATCH_LENGTH = 6
_MAX_ERROR_LENGTH = 1000
_WORD = re.compile(r"\S+")


def redact_secret(text: str, secret: str) -> str:
    """Return the start of `text`, without the words that contain part of a form of `secret`.

    Letter case and backslashes are ignored, so any depth of quoting matches.
    """
    text = text[: 2 * _MAX_ERROR_LENGTH]
    indexes = [index for index, character in enumerate(text) if character != "\\"]
    normalized_text = _normalize_text(text)
    secret_indexes: set[int] = set()
    for form in filter(None, map(_normalize_text, _encode_secret(secret))):
        length = min(len(form), _MIN_MATCH_LENGTH)
        substrings = {form[start : start + length] for start in range(len(form) - length + 1)}
        for start in range(len(normalized_text)):
            if normalized_text[start : start + length] in substrings:
                secret_indexes.update(indexes[start : start + length])
    return _WORD.sub(
        lambda word: word[0] if secret_indexes.isdisjoint(range(*word.span())) else "<redacted>",
        text,
    )[:_MAX_ERROR_LENGTH]


def _normalize_text(text: str) -> str:
    """Return `text` in lower case, with one character for each that is not a backslash."""
    return "".join(character.lower()[0] for character in text if character != "\\")


def _encode_secret(secret: str) -> Iterator[str]:
    data = secret.encode(errors="replace")
    yield from (secret, repr(data)[2:-1], json.dumps(secret)[1:-1], quote(data, ""), data.hex())
    yield data.decode("latin-1")
    # In a SASL response, the secret starts at any of three offsets in a base64 group.
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + data).decode()
        yield encoded[(offset * 4 + 2) // 3 : (offset + len(data)) * 4 // 3]


@contextlib.contextmanager
def redact_errors(secret: str) -> Iterator[None]:
    """Remove `secret` from any exception that can contain a server's response."""
    try:
        yield
    except OSError:
        raise
    except IMAPClientError as error:
        raise type(error)(redact_secret(str(error), secret)) from None
    except Exception as error:  # the response parsers raise built-in exceptions
        description = redact_secret(f"{type(error).__name__}: {error}", secret)
        raise IMAPClientAbortError(f"invalid IMAP response ({description})") from None


class RedactingClient:
    """A proxy that calls each method of `client` inside `redact_errors(secret)`."""

    def __init__(self, client: object, secret: str) -> None:
        self._client = client
        self._secret = secret

    def __getattr__(self, name: str) -> Any:
        return redact_errors(self._secret)(getattr(self._client, name))
