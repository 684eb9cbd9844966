"""The certificate verification policy of the IMAP and Redis clients."""

import ssl
from functools import lru_cache

# Strict RFC 5280 checking rejects a CA that has no keyUsage extension, and `openssl req -x509`
# writes none. The chain, the validity period and the host name are verified without this flag.
EXCLUDED_VERIFY_FLAGS = ssl.VERIFY_X509_STRICT


@lru_cache(8)
def create_client_context(ca_certificates: str | None) -> ssl.SSLContext:
    """Return a context that trusts the PEM text `ca_certificates`, or the system's CAs if None.

    Raises `ssl.SSLError` if `ca_certificates` holds no certificate.
    """
    # `cadata` must be ASCII, and the comments between certificates may be UTF-8.
    ascii_pem = ca_certificates and ca_certificates.encode("ascii", "ignore").decode()
    context = ssl.create_default_context(cadata=ascii_pem)
    context.verify_flags &= ~EXCLUDED_VERIFY_FLAGS
    return context
