"""`serve` and `reload`."""

import resource
from argparse import Namespace

from bayesmilter import config, control
from bayesmilter.daemon.supervisor import Supervisor
from bayesmilter.errors import ConfigError
from bayesmilter.logs import start_logging

_ENOUGH_FILES = 65536
_RELOAD_SECONDS = 85  # within systemd's own patience


def serve(arguments: Namespace) -> None:
    start_logging()
    # The usual limit of 1,024 would allow only 500 proxy clients.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _ENOUGH_FILES)), hard))
    Supervisor(lambda: config.load(arguments.config, arguments.store)).run()


def reload(arguments: Namespace) -> None:
    settings = config.load(arguments.config, arguments.store)
    try:
        error = control.ask(settings, "reload", _RELOAD_SECONDS)["error"]
    except OSError:
        raise ConfigError(
            "no daemon with this configuration answered; run this as root, or restart the daemon"
        ) from None
    if error:
        raise ConfigError(f"not reloaded, so the old settings stay: {error}")
