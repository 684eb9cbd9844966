"""Who a message says that it is from, and what bears that out. No I/O.

Most messages need little of this, so each part is worked out when it is first asked for.
"""

import re
from functools import cached_property, lru_cache
from zlib import crc32

from bayesmilter.delivery import Delivery, Source
from bayesmilter.message import route
from bayesmilter.message.addresses import domain_of, folded, mailboxes_in
from bayesmilter.message.authentication import (
    Check,
    MethodResult,
    evaluate_results,
    parse_authentication_results,
    parse_received_spf,
)
from bayesmilter.message.headers import Field, Header, header_of, stamped_verdict
from bayesmilter.settings import Settings

RESULTS_STATUSES = ("present", "spf_only", "missing")

_MAX_FROM_BYTES = 2000
_MAX_RESULTS_FIELDS = 100
_LIST_FIELDS = ("list-post", "mailing-list", "x-beenthere")
_VIA = re.compile(r"\bvia\b|_via_", re.IGNORECASE)


class Origin:
    def __init__(self, delivery: Delivery, settings: Settings) -> None:
        self.delivery = delivery
        self._settings = settings

    @cached_property
    def header(self) -> Header:
        return Header(self.delivery.raw)

    @cached_property
    def authors(self) -> list[tuple[str, str]]:
        """Names and addresses. A forger may give several, and hope that readers see another."""
        return [author for value in self._from_values for author in _parse_authors(value)]

    @cached_property
    def _from_values(self) -> list[bytes]:
        """Both ends of an oversized value are kept, so that padding cannot evade a block entry."""
        values = []
        for field in self.header.find("from", 5):
            value = field.unfolded
            values.append(value[:_MAX_FROM_BYTES])
            if len(value) > _MAX_FROM_BYTES:
                values.append(value[-_MAX_FROM_BYTES:])
        return values

    @cached_property
    def address(self) -> str:
        """Empty unless there is exactly one."""
        is_sole = len(self.authors) == len(self._from_values) == 1
        return folded(self.authors[0][1]) if is_sole else ""

    @cached_property
    def sender(self) -> str:
        """The address. Where a list or a service lends one to many authors, the name too."""
        if not self.address:
            return ""
        name = self.authors[0][0]
        is_lent = _VIA.search(name) or self._is_the_lists_own(self.address)
        return f"{self.address} {name.lower()}" if is_lent else self.address

    @property
    def source(self) -> Source:
        return Source(self.sender, self.network, self.check)

    @cached_property
    def hop(self) -> route.Hop:
        return self._entry_hop(self._settings.site.relay_networks)

    @cached_property
    def _token_hop(self) -> route.Hop:
        """The first public hop, as stored tokens define it. A change is a new `TOKENS_VERSION`."""
        relays = self._settings.site.relay_networks
        hop = self.hop
        if hop.is_below_top:
            hop = self._entry_hop(relays, follow_handoffs=False)
        if not hop.client or hop.has_logged_in or route.get_token_network(hop.client):
            return hop
        return self._entry_hop([*relays, *route.PRIVATE_FOR_TOKENS], follow_handoffs=False)

    def _entry_hop(self, relays: route.Networks, follow_handoffs: bool = True) -> route.Hop:
        settings, delivery = self._settings, self.delivery
        border = delivery.border
        if border is not None and border < 0:
            border = self.header.unmarked_border()
        ours = settings.junk.header.lower() if settings.proxy else ""
        hop = route.entry_hop(self.header, relays, delivery.client, border, ours, follow_handoffs)
        is_told = border is not None and hop.client and not hop.is_below_top
        return hop._replace(name=delivery.client_name) if is_told else hop

    @cached_property
    def route_tokens(self) -> route.Route:
        hop = self._token_hop
        known = [] if hop.has_logged_in else route.described(hop.client, hop.name)
        if self.check is not Check.UNCHECKED:
            proof = f"proof {self.check.name.lower()}"
            known = [*known, proof, f"{proof} {domain_of(self.address)[-60:]}"]
        return route.Route(known, route.earlier_hosts(self.header, hop))

    @cached_property
    def is_internal(self) -> bool:
        """Whether a login, or a route of only private hosts, shows that it is from the site.

        A client that cannot be identified is external.
        """
        if self.delivery.login:
            return True
        hop = self.hop
        if not (hop.has_logged_in or route.sending_network(hop.client)):
            hop = self._entry_hop([*self._settings.site.relay_networks, *route.PRIVATE])
        return hop.has_logged_in or hop.is_internal

    @cached_property
    def is_strangers(self) -> bool:
        """Whether we judged it on its way in from outside, so that any wrapping is its sender's."""
        return bool(stamped_verdict(header_of(self.delivery.raw))) and not self.is_internal

    @cached_property
    def network(self) -> int:
        """A hash, or 0."""
        return crc32(route.sending_network(self.hop.client))

    @cached_property
    def check(self) -> Check:
        if not self._settings.site.authserv_id:
            return Check.UNCHECKED
        results = [*(self._verifier_results or ()), *self._received_spf_results]
        check = evaluate_results(results, domain_of(self.address))
        if self._is_boundary_unknown:  # a sender may have written them, and gains nothing by a fail
            return check if check is Check.FAILED else Check.UNCHECKED
        is_early = check is Check.NONE and self.delivery.precedes_milters
        return Check.UNCHECKED if is_early else check

    @property
    def results_status(self) -> str:
        """One of `RESULTS_STATUSES`, or "" if the message says nothing about the verifier."""
        if not self._settings.site.authserv_id or self._is_boundary_unknown:
            return ""
        if self._verifier_results is not None:
            return "present"
        if self._received_spf_results:
            return "spf_only"
        return "missing" if self.network and not self.delivery.precedes_milters else ""

    @property
    def _is_boundary_unknown(self) -> bool:
        """Whether this is a milter's message, from a Postfix that does not mark the boundary."""
        return self.delivery.border == -1 and not self.hop.is_relayed

    @cached_property
    def _verifier_results(self) -> list[MethodResult] | None:
        """None if no trusted `Authentication-Results` field has the site's `authserv_id`."""
        results = None
        for field in self._find_trusted_fields("authentication-results"):
            parsed = parse_authentication_results(field.unfolded, self._settings.site.authserv_id)
            if parsed is not None:
                # Behind a relay, an SPF result is about the relay's address, not the client's.
                is_about_client = field.start >= self.hop.server_start
                results = results or []
                results += [
                    result for result in parsed if is_about_client or result.method != "spf"
                ]
        return results

    @cached_property
    def _received_spf_results(self) -> list[MethodResult]:
        return [
            result
            for field in self._find_trusted_fields("received-spf")
            if field.start >= self.hop.server_start
            for result in parse_received_spf(field.unfolded)
        ]

    def _find_trusted_fields(self, name: str) -> list[Field]:
        return self.header.find(name, _MAX_RESULTS_FIELDS, end=self.hop.border)

    def _is_the_lists_own(self, address: str) -> bool:
        """Of a list that its members write to. A newsletter is one sender."""
        marks = [self.header.first(name).lower() for name in _LIST_FIELDS]
        is_discussion = b"mailto:" in marks[0] or any(marks[1:])
        return is_discussion and address.encode() in b" ".join(
            [*marks, self.header.first("to").lower()]
        )


@lru_cache(maxsize=4096)
def _parse_authors(field: bytes) -> list[tuple[str, str]]:
    return mailboxes_in(field)
