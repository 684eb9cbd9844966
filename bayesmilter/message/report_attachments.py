"""Recognize the signs that a message is a user's report of spam, and not the spam itself."""

import re

from bayesmilter.message.mime import Mail

REPORT_ADDRESS = re.compile(rb"(?i)(?<![a-z])(?:spam|junk|abuse|phish(?:ing)?)(?:[._-]?reports?)?@")

_CONTAINER_TYPE = re.compile(
    r"application/(?:x-|vnd\.)?"
    r"(?:ms-outlook|ms-tnef|mbox|pkcs7-mime|pgp-encrypted|g?zip|7z|rar|tar|bzip2|xz)"
)
_CONTAINER_EXTENSIONS = tuple(
    ".msg .oft .pst .eml .emlx .mbox winmail.dat .tnef .p7m .zip .7z .rar .tar .gz .tgz .bz2 "
    ".xz".split()
)


def has_container_attachment(mail: Mail) -> bool:
    """Whether `mail` has a message attached, or a file of a format that can hold one."""
    return mail.has_message or any(
        _CONTAINER_TYPE.match(part.content_type)
        or part.filename.rstrip().lower().endswith(_CONTAINER_EXTENSIONS)
        for part in mail.attachments
    )
