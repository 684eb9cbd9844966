"""Which of our Dovecot files a configuration calls for, and where they go."""

import secrets
from base64 import b64encode
from hashlib import sha512
from pathlib import Path

from bayesmilter.installer import dovecot_files, lmtp_route, local_delivery, shipped
from bayesmilter.installer.dovecot_files import DovecotFiles
from bayesmilter.installer.steps import Write, text_of
from bayesmilter.servers.dovecot import Dovecot
from bayesmilter.servers.postfix import Postfix
from bayesmilter.settings import Address, Settings, is_loopback


def dovecot_writes(
    settings: Settings, dovecot: Dovecot, local_postfix: Postfix | None, has_spool: bool
) -> list[Write]:
    """With `local_postfix`, include the files by which it hands system users' mail to `dovecot`."""
    assert settings.file is not None
    with dovecot_files.without_us(dovecot) as site:
        files = DovecotFiles(settings, settings.file, dovecot.version, site)
        parts, scripts, writes = [], [], []
        if settings.lmtp and _needs_listener(settings.lmtp.next_hop, site):
            parts.append(files.conf("lmtp.conf"))
        if settings.junk.header != shipped.TRIAL_HEADER:
            parts.append(
                files.conf(f"junk-{'folder' if settings.uses_folder_action else 'header'}.conf")
            )
            scripts.append("junk.sieve")
        if _has_own_master_login(settings, dovecot):
            usual = "/etc/dovecot/master-users"
            parts.append(
                files.conf("master-login.conf").replace(usual, str(_master_file(settings)))
            )
        elif has_spool and not any(table.master_user for table in settings.imap):
            parts.append(files.conf("push.conf"))
            scripts += "report-spam.sieve", "report-ham.sieve"
            program = "bayesmilter-spool"
            writes.append(Write(files.pipe_folder / program, files.sieve(program), 0o755))
        if local_postfix and settings.lmtp:
            delimiters = local_delivery.get_delimiters(local_postfix, site)
            parts.append(files.render_local_delivery(delimiters, has_sieve="junk.sieve" in scripts))
            transport = f"{lmtp_route.LOCAL_SERVICE}:{lmtp_route.destination(settings.lmtp.listen)}"
            user_table = local_delivery.render_user_table(site, delimiters, transport)
            writes.append(Write(local_delivery.get_user_table_path(settings.file), user_table))
        writes += [
            Write(settings.file.with_name("sieve") / name, files.sieve(name)) for name in scripts
        ]
    heading = (
        "# Written by `bayesmilter setup`. Run that again after changing Dovecot's settings.\n"
    )
    return [
        *writes,
        Write(dovecot_files.included_file(settings.file), "\n".join([heading, *parts])),
    ]


def master_login_writes(settings: Settings, dovecot: Dovecot) -> list[Write]:
    """The password, and Dovecot's hash of it. It is long and random, so a plain hash is enough."""
    if not _has_own_master_login(settings, dovecot):
        return []
    password_file = _password_file(settings)
    text = text_of(password_file) or secrets.token_hex(20) + "\n"
    hashed = b64encode(sha512(text.strip().encode()).digest()).decode()
    line = f"{shipped.MASTER_USER}:{{SHA512}}{hashed}\n"
    group = dovecot.in_effect("default_internal_group")
    return [Write(password_file, text, 0o600), Write(_master_file(settings), line, 0o640, group)]


def _needs_listener(address: Address, site: Dovecot) -> bool:
    return is_loopback(address.host) and address.port not in site.get_lmtp_ports()


def _has_own_master_login(settings: Settings, dovecot: Dovecot) -> bool:
    """As `setup --watch` configures it, and not as it is copied in by hand."""
    by_hand = dovecot.file.parent / "conf.d/95-bayesmilter-master.conf"
    ours = shipped.MASTER_USER, _password_file(settings)
    return not by_hand.exists() and any(
        (t.master_user, t.password_file) == ours for t in settings.imap
    )


def _master_file(settings: Settings) -> Path:
    assert settings.file is not None
    return settings.file.with_name("dovecot-master-user")


def _password_file(settings: Settings) -> Path:
    assert settings.file is not None
    return settings.file.with_name("secrets") / "imap"
