"""Which names are one person, and which people an address reaches. No I/O."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from bayesmilter.message.addresses import folded, split_address

# The defaults of Postfix's virtual_alias_expansion_limit and virtual_alias_recursion_limit.
_MAX_MAILBOXES = 1000
_MAX_DEPTH = 1000
_UNKNOWN_MAILBOX = ""

type _AliasGraph = dict[str, list[str]]  # each name's direct targets


class Person(NamedTuple):
    """With no names, it is whoever is behind a program, a file or an alias of untold size."""

    names: tuple[str, ...] = ()  # the mailbox, its other spellings, and the name that was used
    # Others that lead there. One may have been a former colleague's, so their acts do not count.
    aliases: tuple[str, ...] = ()

    @property
    def all_names(self) -> tuple[str, ...]:
        return self.names + self.aliases


class Directory:
    """`aliases` maps an address, a name or an `@domain` to others, all in lower case.

    At `home_domains`, `anna@DOMAIN` is the login `anna`. With `is_one_realm`, no two domains are
    known to have different people of the same name, so what `anna` says counts at any of them.
    `site_domains` are the other domains for which the site receives mail.
    """

    def __init__(
        self,
        aliases: Mapping[str, Sequence[str]] | None = None,
        home_domains: Collection[str] = (),
        is_one_realm: bool = True,
        delimiters: str = "",
        site_domains: Collection[str] = (),
    ) -> None:
        self.site_domains = frozenset([*home_domains, *site_domains])
        self._home_domains = dict.fromkeys(sorted(home_domains))
        self._is_one_realm = is_one_realm
        self._tags = str.maketrans(dict.fromkeys(delimiters, "+"))
        self._aliases = dict(aliases or {})
        self._aliases_of = self._index_aliases_by_owner()
        self.expand_alias = lru_cache(maxsize=20_000)(self._expand_alias)
        self._get_members = lru_cache(maxsize=20_000)(self._list_members)
        self.reached_by = lru_cache(maxsize=20_000)(self._reached_by)

    def person(self, name: str) -> Person:
        """For a login, or `--user`."""
        mailboxes = self.expand_alias(own := folded(name))
        is_alias = len(mailboxes) == 1 and mailboxes[0]
        return self._person(mailboxes[0] if is_alias else self._login(own), own)

    def _reached_by(self, recipient: str, is_final: bool) -> list[Person]:
        own = folded(recipient)
        local, at, domain = own.rpartition("@")
        # Another delimiter may also be part of a name, so the address counts both ways.
        untagged = folded(local.translate(self._tags) + at + domain) if self._tags else own
        if is_final:
            return [self._person(self._login(untagged), own)]
        address = own if own in self._aliases else untagged
        mailboxes = self.expand_alias(address)
        if len(mailboxes) == 1 and mailboxes[0]:
            return [self._person(mailboxes[0], own)]
        return self._get_members(address)  # one list for all subaddresses, which a sender chooses

    def _list_members(self, address: str) -> list[Person]:
        mailboxes, login = self.expand_alias(address), self._login(address)
        # A mailbox that also forwards to others does not speak for them.
        is_mailbox = login in mailboxes
        return [
            self._person(mailbox, mailbox if is_mailbox and mailbox != login else address)
            if mailbox
            else Person()
            for mailbox in mailboxes
        ]

    def _person(self, mailbox: str, used: str) -> Person:
        spellings = self._spellings(mailbox) + [split_address(mailbox)[0]] * self._is_one_realm
        # One that the tables send elsewhere is someone else's.
        ends = [mailbox], self.expand_alias(mailbox)
        own = [name for name in spellings if self.expand_alias(name) in (*ends, [name])]
        names = dict.fromkeys([mailbox, used, *filter(None, own)])  # "" names the site
        aliases = dict.fromkeys(self._aliases_of.get(mailbox, ()))
        return Person(tuple(names), tuple(each for each in aliases if each not in names))

    def _spellings(self, name: str) -> list[str]:
        return [name, *(f"{name}@{domain}" for domain in self._home_domains if "@" not in name)]

    def _login(self, address: str) -> str:
        local_part, domain = split_address(address)
        return local_part if local_part and domain in self._home_domains else address

    def _expand_alias(self, address: str) -> list[str]:
        """Return the mailboxes that `address` reaches, in time linear in the aliases on the way.

        The list has `_UNKNOWN_MAILBOX` for a program or a file, and where Postfix would defer the
        message because of a loop or a limit.
        """
        if not self._get_targets(address):
            return [self._login(address)]
        graph = self._build_graph([address])
        mailboxes = list(dict.fromkeys(map(self._login, _find_mailboxes(graph))))
        if len(mailboxes) > _MAX_MAILBOXES or not _is_within_depth_limit(graph):
            return [_UNKNOWN_MAILBOX]
        return sorted(mailboxes)

    def _index_aliases_by_owner(self) -> dict[str, list[str]]:
        """Map each mailbox to the aliases that reach it and no other, in one pass over all."""
        aliases = [alias for alias in self._aliases if not alias.startswith("@")]
        graph = self._build_graph(aliases)
        parents = defaultdict(list)
        for name, targets in graph.items():
            for target in targets:
                parents[target].append(name)
        owners: dict[str, set[str]] = defaultdict(set)
        pending = [(name, self._login(name)) for name in _find_mailboxes(graph)]
        while pending:
            name, mailbox = pending.pop()
            if len(owners[name]) < 2 and mailbox not in owners[name]:  # a third changes nothing
                owners[name].add(mailbox)
                pending += ((parent, mailbox) for parent in parents[name])
        aliases_by_owner: dict[str, list[str]] = defaultdict(list)
        for alias in aliases:
            if len(owners[alias]) == 1:
                aliases_by_owner[owners[alias].pop()] += self._spellings(alias)
        return aliases_by_owner

    def _build_graph(self, roots: Iterable[str]) -> _AliasGraph:
        graph: _AliasGraph = {}
        pending = list(roots)
        while pending:
            if (name := pending.pop()) not in graph:
                graph[name] = self._get_targets(name)
                pending += graph[name]
        return graph

    def _get_targets(self, name: str) -> list[str]:
        """As in virtual(5), `@domain` is a catch-all, and as a target it keeps the local part."""
        local_part, domain = split_address(name)
        targets = self._aliases.get(name) or (domain and self._aliases.get(f"@{domain}")) or ()
        return [local_part + target if target.startswith("@") else target for target in targets]


def _find_mailboxes(graph: _AliasGraph) -> list[str]:
    """As in Postfix, an alias that is among its own targets is also a mailbox."""
    return [name for name, targets in graph.items() if not targets or name in targets]


def _is_within_depth_limit(graph: _AliasGraph) -> bool:
    """Postfix expands a mailbox only once, so a loop that passes through one is finite."""
    sorter = TopologicalSorter({name: graph[name] for name in graph if name not in graph[name]})
    try:
        sorter.prepare()
    except CycleError:
        return False
    depth = 0
    while names := sorter.get_ready():
        sorter.done(*names)
        depth += 1
    return depth <= _MAX_DEPTH
