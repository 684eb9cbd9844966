"""A private OpenDKIM, with a file in place of DNS."""

import base64
import subprocess

import dkim

from tests.servers.basics import HOST, Server, free_port, is_listening, program


class Key:
    def __init__(self, folder):
        self.path = folder / "key"
        subprocess.run(["openssl", "genrsa", "-traditional", "-out", self.path, "2048"], check=True)
        export = "openssl", "rsa", "-in", self.path, "-pubout", "-outform", "DER"
        self.record = b"v=DKIM1; k=rsa; p=" + base64.b64encode(subprocess.check_output(export))

    def look_up(self, *_, **__):
        return self.record

    def sign(self, raw, domain=b"partner.example", **options):
        return dkim.sign(raw, b"s", domain, self.path.read_bytes(), **options) + raw


class OpenDkim(Server):
    """It signs sender.example's mail from 127.0.0.1 or a login, and verifies all other mail."""

    def __init__(self, key, more="AlwaysAddARHeader yes\n"):
        super().__init__()
        port = free_port()
        self.address = f"inet:{HOST}:{port}"
        (self.folder / "keys").write_bytes(b"s._domainkey.partner.example %s\n" % key.record)
        (self.folder / "conf").write_text(
            f"Domain sender.example\nSelector s\nKeyFile {key.path}\nRequireSafeKeys no\n"
            f"Canonicalization simple/simple\nSocket inet:{port}@{HOST}\nNameservers {HOST}\n"
            f"AuthservID mx.example.org\nTestPublicKeys {self.folder}/keys\n{more}"
        )
        self.launch([program("opendkim"), "-f", "-x", self.folder / "conf"])
        self.wait_until(lambda: is_listening(port))

    def stop(self):
        self.kill()
