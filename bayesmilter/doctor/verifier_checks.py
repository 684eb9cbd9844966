"""Check that the SPF, DKIM and DMARC results of the site's verifier reach the filter."""

from collections.abc import Iterator

from bayesmilter.doctor import daemon_checks
from bayesmilter.doctor.findings import RUN_SETUP, Check, NotTried
from bayesmilter.doctor.postfix_checks import MILTER_ADDRESS, matches_address
from bayesmilter.gateways.milter_wire import BORDER_MACRO, BORDER_RESTRICTION, SPACER_RESTRICTION
from bayesmilter.servers.postfix import Postfix
from bayesmilter.settings import Settings

_POLICY_STAGES = ("client", "helo", "sender", "relay", "recipient")
# Some verifiers add no header to unsigned mail, so a few messages without one show nothing.
_MIN_MISSING_COUNT = 20


def check_verifier(postfix: Postfix | None, settings: Settings) -> Check:
    """Check Postfix's configuration, and then that the daemon has seen results on incoming mail."""
    if postfix and (problems := list(_find_postfix_problems(postfix, settings))):
        yield from problems
        return None
    if postfix and not settings.lmtp and _uses_before_queue_proxy(postfix):
        raise NotTried("milters run after this proxy, so DKIM proves nothing; add [lmtp]")
    report = daemon_checks.ask(settings)
    if isinstance(report, OSError) or "authentication_results" not in report:
        raise NotTried("the daemon does not report which results it has seen")
    counts = report["authentication_results"]
    header = f"Authentication-Results from {settings.site.authserv_id}"
    if counts["present"]:
        return f"{header} seen in {counts['present']} of {sum(counts.values())} scans"
    if counts["spf_only"]:
        raise NotTried(f"Received-SPF seen in {counts['spf_only']} scans, but no {header}")
    if counts["missing"] < _MIN_MISSING_COUNT:
        raise NotTried(
            f"no {header} seen yet, in {counts['missing']} scans of external mail since the "
            "daemon started; run doctor again when signed mail has arrived"
        )
    yield (
        f"no {header} in {counts['missing']} scans of external mail; check that the verifier "
        "runs, inserts its header at the top, and has the name in [site] authserv_id"
    )
    return None


def _uses_before_queue_proxy(postfix: Postfix) -> bool:
    return any(postfix.get("smtpd_proxy_filter", service) for service in postfix.entrances())


def _find_postfix_problems(postfix: Postfix, settings: Settings) -> Iterator[str]:
    for service in postfix.entrances():
        if postfix.get("smtpd_proxy_filter", service):
            continue  # its milters see no message
        milters = MILTER_ADDRESS.findall(postfix.get("smtpd_milters", service))
        restrictions = _remove_spaces(postfix.get("smtpd_data_restrictions", service))
        before_border, border, _ = restrictions.partition(_remove_spaces(BORDER_RESTRICTION))
        has_macro = BORDER_MACRO.strip("{}") in postfix.get("milter_macro_defaults", service)
        if settings.milter and milters and matches_address(milters[0], settings.milter.listen):
            milters = []
        if settings.milter and not (border and has_macro):
            yield f"passes are ignored, as senders could forge them at {service}; {RUN_SETUP}"
        elif milters and _remove_spaces(SPACER_RESTRICTION) not in before_border:
            yield f"results from Rspamd or OpenDMARC would be missed at {service}; {RUN_SETUP}"
        has_policy_service = any(
            "check_policy_service" in postfix.get(f"smtpd_{stage}_restrictions", service)
            for stage in _POLICY_STAGES
        )
        if not (milters or has_policy_service or settings.site.relays):
            yield f"none runs ahead of us at {service}; put OpenDKIM first in smtpd_milters"


def _remove_spaces(text: str) -> str:
    return "".join(text.split())
