"""Load the stores that released versions wrote. README.md in this directory describes the files."""

import base64
import json
import lzma
import re
import tarfile
from hashlib import blake2b
from pathlib import Path

from bayesmilter.settings import StoreSettings
from bayesmilter.store.redis_client import Server

FORMATS_DIRECTORY = Path(__file__).parent
RELEASED_FORMATS = (1, 2)
IMAP_USER = "user0@example.org"  # the first user of a private Dovecot


def connect_to_redis(store_url):
    return Server(StoreSettings(url=store_url)).connect()


def get_backend(store_url):
    scheme = store_url.partition(":")[0]
    return "cluster" if scheme == "redis+cluster" else scheme


def get_cache_suffix(store_url):
    """Return the suffix that the released daemons give their cache files for `store_url`."""
    store_name = store_url.removeprefix("sqlite:///")
    return blake2b(f"{store_name} bayesmilter".encode(), digest_size=8).hexdigest()


class FormatFixture:
    """The files of one released format. No method changes them."""

    def __init__(self, version):
        self.version = version
        self.directory = FORMATS_DIRECTORY / str(version)
        self.config_file = self.directory / "bayesmilter.toml"
        self.dump_file = self.directory / "store.dump"
        self.messages = {
            group_name: [text.encode() for text in texts]
            for group_name, texts in self.read_json("messages").items()
        }

    def read_json(self, name):
        return json.loads(lzma.decompress((self.directory / f"{name}.json.xz").read_bytes()))

    def read_output(self, store_url):
        """Return when the release ran its commands on this backend, and their output lines."""
        output = self.read_json(f"{get_backend(store_url)}_output")
        return output["time"], output["stdout"]

    def load_store(self, store_url):
        """Copy the release's store to `store_url`, and return that URL.

        An SQLite file must be named store.sqlite.
        """
        backend = get_backend(store_url)
        if backend == "sqlite":
            path = Path(store_url.removeprefix("sqlite:///"))
            self.extract_archive("sqlite.tar.xz", path.parent)
            assert path.exists()
        else:
            self.load_redis_keys(store_url, f"{backend}_keys")
        return store_url

    def load_redis_keys(self, store_url, name):
        """Replace every key at `store_url` with the keys in the file `name`. None expires."""
        with connect_to_redis(store_url) as client:
            client.flushall()
            for key, payload in self.read_json(name).items():
                client.restore(key, 0, base64.b64decode(payload))

    def extract_archive(self, name, target_directory):
        with tarfile.open(self.directory / name) as archive:
            members = [member for member in archive if member.name != "."]
            archive.extractall(target_directory, members, numeric_owner=True, filter="tar")

    def load_state_directory(self, state_directory, store_url):
        """Extract the daemon's disk cache and spool, and rename the cache files for `store_url`."""
        self.extract_archive(f"{get_backend(store_url)}_state.tar.xz", state_directory)
        for path in list(state_directory.iterdir()):
            name = re.sub("[0-9a-f]{16}", get_cache_suffix(store_url), path.name)
            path.rename(path.with_name(name))
