"""Check that the files that `setup` generated still match the servers' settings."""

from bayesmilter.doctor.findings import RUN_SETUP, Check
from bayesmilter.installer import dovecot_files, local_delivery, steps
from bayesmilter.installer.dovecot_part import dovecot_writes
from bayesmilter.servers.dovecot import Dovecot
from bayesmilter.servers.postfix import Postfix
from bayesmilter.settings import Settings


def check_installed_files(settings: Settings, dovecot: Dovecot, postfix: Postfix | None) -> Check:
    """Dovecot includes our file last, so a stale one hides settings that the site added later."""
    installed = settings.file and steps.text_of(dovecot_files.included_file(settings.file))
    if not installed:
        return None
    delivers_to_system_users = postfix and local_delivery.is_moved_to_dovecot(postfix)
    if delivers_to_system_users and not settings.lmtp:
        yield f"without [lmtp], Dovecot refuses system users' SMTPUTF8 mail; {RUN_SETUP}"
        return None
    local_postfix = postfix if delivers_to_system_users else None
    expected_files = dovecot_writes(settings, dovecot, local_postfix, "report-spam" in installed)
    for write in expected_files:
        if write.text != steps.text_of(write.path):
            yield f"{write.path} no longer fits this host's settings or users; {RUN_SETUP}"
    return None
