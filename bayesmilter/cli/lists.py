"""`allow` and `block`."""

from argparse import Namespace

from bayesmilter.cli.common import open_site
from bayesmilter.errors import UsageError
from bayesmilter.message.addresses import folded
from bayesmilter.people import lists
from bayesmilter.servers.users import resolve_user


def allow(arguments: Namespace) -> None:
    _run(arguments, lists.ALLOW)


def block(arguments: Namespace) -> None:
    _run(arguments, lists.BLOCK)


def _run(arguments: Namespace, ruling: str) -> None:
    entries = arguments.entries
    person = folded(arguments.user or "")
    if arguments.user is not None and not person:
        raise UsageError("--user is empty; name a person, or leave it out for the whole site")
    if arguments.remove and not entries:
        raise UsageError(f"say what to remove, as in `bayesmilter {ruling} --remove @example.org`")
    with open_site(arguments) as site:
        # A list that is stored under an invalid name can still be printed and emptied.
        is_adding = entries and not arguments.remove
        if person and (is_adding or not site.learner.people.entries(person)):
            person = resolve_user(arguments.user, site.directory(), site.settings)
        if entries:
            lines = site.edit_list(person, entries, ruling, arguments.remove)
        else:
            listed = site.learner.people.entries(person)
            lines = sorted(entry for entry in listed if listed[entry] == ruling)
    for line in lines:
        print(line)
