"""Hand system users' mail from Postfix's local(8) to Dovecot, so that Sieve can file spam.

Every message that local(8) delivered must still reach the same mailbox. So delivery moves only if
both servers use the same inbox, and only for the accounts that Dovecot accepts.
"""

import os
import pwd
import re
import string
from pathlib import Path

from bayesmilter.servers.dovecot import Dovecot
from bayesmilter.servers.postfix import Postfix

_MIN_UID = 1000  # Debian's first login account; the pattern in `_USER_TABLE` matches four digits
_NO_HOME = "/nonexistent"
_HOME_BY_NAME = "/home/%u/"
_USERNAME_CHARACTERS = string.ascii_lowercase + string.digits + "._-"  # IMAP logins allow no others
_USER_VARIABLE = re.compile(r"%L?[un]|%L?\{user(name)?( *\| *(username|lower))*\}")
_HOME_VARIABLE = re.compile(r"^(%h|%\{home\})")
_USER_TABLE = """\
# Written by `bayesmilter setup`. It matches the passwd entries of the users whose mail goes to
# Dovecot. Dovecot would refuse the others, so Postfix stores their mail itself.
if !/^({excluded_names}):|:{no_home}:/
/^[{name_characters}]+:[^:]*:[0-9]{{4,}}:/ {transport}
endif
"""


def get_user_table_path(config_file: Path) -> Path:
    return config_file.with_name("bayesmilter-people")


def is_moved_to_dovecot(postfix: Postfix) -> bool:
    return "bayesmilter" in postfix.get("mailbox_transport_maps")


def can_move_to_dovecot(postfix: Postfix, dovecot: Dovecot) -> bool:
    """Return whether `postfix` itself stores system users' mail, and `dovecot` serves them."""
    return (
        postfix.stores_local_mail
        and "imap" in dovecot.in_effect("protocols").split()
        and dovecot.user_databases() == ["passwd"]
    )


def have_same_inbox(postfix: Postfix, dovecot: Dovecot) -> bool:
    """Return whether `dovecot` would deliver to the file or directory that local(8) does."""
    has_override = any(
        key[-1] == "override_fields" and re.search(r"\b(home|mail|uid)=", value)
        for key, value in dovecot.settings.items()
    )
    driver, path = _get_dovecot_inbox(dovecot)
    dovecot_inbox = driver, path.replace(_HOME_BY_NAME, "~/", 1)
    return not has_override and _get_postfix_inbox(postfix) == dovecot_inbox


def get_delimiters(postfix: Postfix, dovecot: Dovecot) -> str:
    """Return the characters at which `dovecot` must split an extension from a user name."""
    delimiters = dovecot.in_effect("recipient_delimiter") + postfix.get("recipient_delimiter")
    return "".join(dict.fromkeys(delimiters))


def render_user_table(dovecot: Dovecot, delimiters: str, transport: str) -> str:
    """Return a regexp_table(5) that maps the passwd entry of each Dovecot user to `transport`."""
    return _USER_TABLE.format(
        excluded_names="|".join(name.replace(".", r"\.") for name in _get_refused_users(dovecot)),
        no_home=_NO_HOME.replace("/", r"\/"),
        # Postfix does not split `owner-list`, but Dovecot would.
        name_characters="".join(c for c in _USERNAME_CHARACTERS if c not in delimiters),
        transport=transport,
    )


def _get_refused_users(dovecot: Dovecot) -> list[str]:
    """Return the names of the login accounts to which `dovecot` cannot deliver."""

    def get_valid_range(id_name: str) -> range:
        last_id = int(dovecot.in_effect(f"last_valid_{id_name}"))
        return range(int(dovecot.in_effect(f"first_valid_{id_name}")), (last_id or 1 << 32) + 1)

    valid_uids, valid_gids = get_valid_range("uid"), get_valid_range("gid")
    assumes_home = _get_dovecot_inbox(dovecot)[1].startswith(_HOME_BY_NAME)

    def is_accepted(user: pwd.struct_passwd) -> bool:
        if assumes_home and user.pw_dir != f"/home/{user.pw_name}":
            return False
        return user.pw_uid in valid_uids and user.pw_gid in valid_gids and _owns_home(user)

    refused_names = {
        user.pw_name
        for user in pwd.getpwall()
        if user.pw_uid >= _MIN_UID
        and user.pw_dir != _NO_HOME
        and set(user.pw_name) <= set(_USERNAME_CHARACTERS)
        and not is_accepted(user)
    }
    return sorted({"nobody", *refused_names})


def _owns_home(user: pwd.struct_passwd) -> bool:
    """Dovecot writes its indexes and the Junk mailbox there, even if the inbox is in /var/mail."""
    try:
        return os.stat(user.pw_dir).st_uid == user.pw_uid
    except OSError:
        return False


def _get_postfix_inbox(postfix: Postfix) -> tuple[str, str]:
    """Return the mailbox format and the normalized path to which local(8) delivers."""
    if location := postfix.get("home_mailbox"):
        path = f"~/{location}"
    else:
        location = postfix.get("mail_spool_directory")
        path = f"{location}/%u"
    return "maildir" if location.endswith("/") else "mbox", _normalize_path(path)


def _get_dovecot_inbox(dovecot: Dovecot) -> tuple[str, str]:
    """Return the mailbox format and the normalized path of the inbox that `dovecot` serves."""
    if dovecot.version == "2.3":
        driver, _, arguments = dovecot.inbox_location.partition(":")
        root, *options = arguments.split(":")
        inbox = next((option[6:] for option in options if option.startswith("INBOX=")), "")
    else:
        driver, root, inbox = map(dovecot.get, ("mail_driver", "mail_path", "mail_inbox_path"))
    if not inbox.startswith(("/", "~", "%")):
        inbox = f"{root}/{inbox or ('inbox' if driver == 'mbox' else '.')}"
    return driver, _normalize_path(inbox)


def _normalize_path(path: str) -> str:
    path = _USER_VARIABLE.sub("%u", _HOME_VARIABLE.sub("~", path))
    # On Debian, /var/spool/mail is a symbolic link to /var/mail.
    return os.path.normpath(
        path.replace("/var/spool/mail/", os.path.realpath("/var/spool/mail") + "/")
    )
