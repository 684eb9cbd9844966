"""`helper`: answer one request from the sandboxed daemon, on standard input and output."""

import json
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial

from bayesmilter import config
from bayesmilter.errors import ConfigError
from bayesmilter.helper import output_of, read_file
from bayesmilter.settings import Settings

_MAX_REQUEST = 64 << 10


def helper(arguments: Namespace) -> None:
    print(json.dumps(_answer(arguments)))


def _answer(arguments: Namespace) -> dict[str, str]:
    try:
        wanted = json.loads(sys.stdin.readline(_MAX_REQUEST))
        fetch = _way_to(config.load(arguments.config), wanted)
    except (ConfigError, ValueError) as error:
        return {"refusal": str(error)}
    try:
        return {"text": fetch()}
    except ConfigError as error:
        return {"error": str(error)}


def _way_to(settings: Settings, wanted: object) -> Callable[[], str]:
    files = [settings.file, settings.store.password_file]
    files += [settings.console.password_file] if settings.console else []
    for table in settings.imap:
        files += table.password_file, table.token_file, table.users_file, table.ca_file
        for command in (table.users_command, table.token_command):
            if command and wanted == list(command):
                return partial(output_of, command)
    for path in files:
        if path and wanted == str(path):
            return partial(read_file, path)
    raise ConfigError(f"{settings.file} does not name {json.dumps(wanted)}; reload the daemon")
