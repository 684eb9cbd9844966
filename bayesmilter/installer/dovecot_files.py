"""Our Dovecot and Sieve files, fitted so that they add to the site's settings and replace none."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from bayesmilter.installer import shipped
from bayesmilter.servers.dovecot import Dovecot
from bayesmilter.settings import Settings
from bayesmilter.sources.folder_roles import JUNK_NAMES, SENT_NAMES

_INCLUDE = re.compile(r"(?m)^!include_try .*/dovecot-bayesmilter\.conf\r?\n?")
_USUAL_PATTERN = "^(INBOX[./])?(Junk|Spam)(/|$)"
_USUAL_SENT_PATTERN = "^(INBOX[./])?Sent( Items| Messages| Mail)?$"
_LOCAL_DELIVERY = """\
# System users' mail is stored as Postfix stored it: by user name, in the inbox, with no quota.
protocol lmtp {{
  auth_username_format = {user_alone}
  auth_username_chars =
  recipient_delimiter = {delimiters}
  lmtp_save_to_detail_mailbox = no
  {quota_setting}
}}
"""
_ACL_USER_SETTINGS = ("acl_user", "master_user")
_QUOTA_PLUGINS = ("quota", "quota_clone", "trash")
_USER_ALONE = {"2.3": "%Ln", "2.4": "%{user | username | lower}"}


def included_file(config_file: Path) -> Path:
    return config_file.with_name("dovecot-bayesmilter.conf")


def without_include(text: str) -> str:
    return _INCLUDE.sub("", text)


def with_include(text: str, config_file: Path) -> str:
    """Last, because a later setting would replace ours."""
    return text + "\n" * (text[-1:] != "\n") + f"!include_try {included_file(config_file)}\n"


def hand_copied_files(dovecot: Dovecot) -> list[Path]:
    """The Junk and push files, where the manual has them copied to."""
    paths = (
        dovecot.file.parent / f"conf.d/95-bayesmilter-{name}.conf" for name in ("junk", "push")
    )
    return [path for path in paths if path.exists()]


@contextlib.contextmanager
def without_us(dovecot: Dovecot) -> Iterator[Dovecot]:
    """The site's own settings, which ours would hide. They are read through a tree of links."""
    ours = hand_copied_files(dovecot)
    with tempfile.TemporaryDirectory() as scratch:
        for path in dovecot.file.parent.iterdir():
            link = Path(scratch, path.name)
            if path == dovecot.file:
                text = path.read_text(errors="surrogateescape")
                link.write_text(without_include(text), errors="surrogateescape")
            elif path.name == "conf.d":
                link.mkdir()
                for inner in set(path.iterdir()).difference(ours):
                    (link / inner.name).symlink_to(inner)
            else:
                link.symlink_to(path)
        yield Dovecot(Path(scratch, dovecot.file.name))


class DovecotFiles:
    """With no `site`, they suit a stock Dovecot of this version."""

    def __init__(
        self, settings: Settings, config_file: Path, version: str, site: Dovecot | None
    ) -> None:
        self._settings = settings
        self._config_file = config_file
        self._version = version
        self._site = site
        self._junk = next(iter(site.junk_mailboxes()), "Junk") if site else "Junk"

    @property
    def pipe_folder(self) -> Path:
        """Dovecot has only one, so our program joins any that the site has."""
        theirs = self._site and self._site.sieve_setting("sieve_pipe_bin_dir")
        return Path(theirs or self._config_file.with_name("sieve"))

    def conf(self, name: str) -> str:
        text = shipped.read(f"config/dovecot/{self._version}/{name}", self._config_file)
        delimiter = self._settings.junk.delimiter
        text = text.replace("delimiter = +", f"delimiter = {delimiter}")
        if lmtp := self._settings.lmtp:
            host, port = lmtp.next_hop
            text = text.replace("127.0.0.1\n    port = 24", f"{host}\n    port = {port}")
        spool = self._settings.daemon.spool
        if spool and spool.exists() and str(spool) != shipped.USUAL_SPOOL:
            text = text.replace("bayesmilter-teach", str(spool.stat().st_gid))
        if not (site := self._site):
            return text
        if name == "master-login.conf" and any(
            key[-1] in _ACL_USER_SETTINGS for key in site.settings
        ):
            text = text.partition("\n# The ACL plugin")[0]  # the site has chosen masters' rights
        delimiters = "".join(dict.fromkeys(site.in_effect("recipient_delimiter") + delimiter))
        text = text.replace(f"delimiter = {delimiter}", f"delimiter = {delimiters}")
        text = text.replace("namespace inbox", site.inbox_namespace)
        text = text.replace("mailbox Junk", f"mailbox {_quoted(self._junk)}")
        if site.get(site.inbox_namespace, f"mailbox {self._junk}", "auto") == "create":
            text = text.replace("auto = subscribe", "auto = create")
        text = re.sub("(sieve_pipe_bin_dir = ).*", lambda old: f"{old[1]}{self.pipe_folder}", text)
        return _added_to_version_2_3(text, site) if self._version == "2.3" else text

    def render_local_delivery(self, delimiters: str, has_sieve: bool) -> str:
        """Return the settings with which Dovecot's LMTP server replaces Postfix's local(8)."""
        assert self._site is not None
        quota_setting = "quota_enforce = no"
        if self._version == "2.3":
            plugins = self._site.in_effect("mail_plugins").replace(",", " ").split()
            plugins += ["sieve"] if has_sieve and "sieve" not in plugins else []
            kept_plugins = (plugin for plugin in plugins if plugin not in _QUOTA_PLUGINS)
            quota_setting = f"mail_plugins = {' '.join(kept_plugins)}"
        return _LOCAL_DELIVERY.format(
            user_alone=_USER_ALONE[self._version],
            delimiters=_quoted(delimiters),
            quota_setting=quota_setting,
        )

    def sieve(self, name: str) -> str:
        text = shipped.read(f"config/sieve/{name}", self._config_file)
        text = text.replace(
            shipped.USUAL_SPOOL, str(self._settings.daemon.spool or shipped.USUAL_SPOOL)
        )
        text = text.replace('"X-Spam"', f'"{self._settings.junk.header}"')
        if not (site := self._site):
            return text
        text = text.replace('"Junk"', _quoted(site.prefix + self._junk))
        if site.separator == "/":  # which tells the spool's reader so
            text = text.replace('"${to}"]', '"/${to}"]')
        start = _literally(site.prefix or f"INBOX{site.separator}")
        junk = _any_of([*site.junk_mailboxes(), *_in_both_cases(JUNK_NAMES)])
        pattern = f"^({start})?({junk})({_literally(site.separator)}|$)"
        text = text.replace(f'"{_USUAL_PATTERN}"', _quoted(pattern))
        pattern = f"^({start})?({_any_of(_in_both_cases(SENT_NAMES))})$"
        return text.replace(f'"{_USUAL_SENT_PATTERN}"', _quoted(pattern))


def _in_both_cases(names: list[str]) -> list[str]:
    """Sieve folds the case of ASCII letters only."""
    return [*names, *(name.capitalize() for name in names if not name[0].isascii())]


def _any_of(names: list[str]) -> str:
    return "|".join(map(_literally, dict.fromkeys(names)))


def _added_to_version_2_3(text: str, site: Dovecot) -> str:
    """There a setting replaces an earlier one, so lists are repeated, and numbers carried on."""
    text = re.sub(
        r"protocol (\w+) \{\n  mail_plugins = \$mail_plugins \w+\n",
        lambda block: _with_items(
            block[0].replace("$mail_plugins ", ""),
            "mail_plugins",
            site.in_effect("mail_plugins", block[1]),
        ),
        text,
    )
    text = _with_items(text, "mail_access_groups", site.get("mail_access_groups"))
    text = _with_items(text, "sieve_plugins", site.sieve_setting("sieve_plugins"))
    for offered in re.findall(r"[\w.-]+", site.sieve_setting("sieve_extensions")):
        text = text.replace(f" +{offered}", "")  # or people's own scripts would lose it
    text = _with_items(
        text, "sieve_global_extensions", site.sieve_setting("sieve_global_extensions")
    )
    afters = (f"sieve_after{number if number > 1 else ''}" for number in count(1))
    text = text.replace("sieve_after", next(n for n in afters if not site.sieve_setting(n)))
    taken = next(n for n in count() if not site.sieve_setting(f"imapsieve_mailbox{n + 1}_name"))
    return re.sub(r"(?<=imapsieve_mailbox)\d", lambda number: str(int(number[0]) + taken), text)


def _with_items(text: str, name: str, theirs: str) -> str:
    def merged(line: re.Match[str]) -> str:
        return line[1] + " ".join(dict.fromkeys(f"{theirs} {line[2]}".replace(",", " ").split()))

    return re.sub(rf"(?m)^( *{name} = )(.*)", merged, text)


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def _literally(text: str) -> str:
    """For a POSIX regular expression."""
    return re.sub(r"[.\[\\(){}*+?|^$]", r"\\\g<0>", text)
