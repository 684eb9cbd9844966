"""What several commands need."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from bayesmilter import config
from bayesmilter.errors import printable
from bayesmilter.site import Site


@contextmanager
def open_site(arguments: Namespace) -> Iterator[Site]:
    site = Site(config.load(arguments.config, arguments.store))
    with closing(site.store):
        yield site


def warn(notices: Iterable[str]) -> None:
    for notice in notices:
        print(f"bayesmilter: {printable(notice, 2000)}", file=sys.stderr)
