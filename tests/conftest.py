import os
import shutil
import weakref

import pytest
from hypothesis import HealthCheck, settings

from tests.formats.fixtures import RELEASED_FORMATS, FormatFixture
from tests.kit import Site
from tests.person import Person
from tests.servers.basics import program
from tests.servers.opendkim import Key
from tests.servers.redis import Redis, cluster
from tests.servers.roots import ROOTS
from tests.servers.scripted_imap import ScriptedImap
from tests.servers.sink import Sink

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_INSTALL = {
    "postfix": "apt-get install postfix",
    "dovecot": "apt-get install dovecot-imapd dovecot-lmtpd dovecot-sieve",
    **dict.fromkeys(("dovecot root", "exim-cyrus root", "sendmail root"), "tests/debian-roots"),
    "redis-server": "apt-get install redis-server",
    "chromium": "apt-get install chromium",
    "spamc": "apt-get install spamc",
    "opendkim": "apt-get install opendkim",
    "systemd-analyze": "apt-get install systemd",
    "promtool": "apt-get install prometheus",
    "valkey-server": "micromamba create -p .venv/valkey -c conda-forge valkey-server",
}
_NEEDS_ROOT = ("postfix", "dovecot")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*programs): programs that must be installed")
    # Commands and daemons get the same filters. `assert_no_python_warning` reads their output.
    os.environ["PYTHONWARNINGS"] = ",".join(config.getini("filterwarnings"))


def give_up(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(*names):
    for name in names:
        root = name.removesuffix(" root")
        if not (program(name) if root == name else (ROOTS / root).exists()):
            give_up(f"needs {name}: {_INSTALL[name]}")
        if (name in _NEEDS_ROOT or root != name) and os.geteuid():
            give_up(f"a private {name} needs root: sudo tests/run")


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        require(*marker.args)


@pytest.fixture(autouse=True)
def private_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture(scope="session")
def live_stores():
    """Every `Site`'s store that is still referenced. One that is closed reconnects on use."""
    return weakref.WeakSet()


@pytest.fixture(autouse=True)
def close_stores(live_stores):
    yield
    live_stores.update(Site.stores_to_close)
    for store in live_stores:
        store.close()
    Site.stores_to_close.clear()


@pytest.fixture
def redis():
    require("redis-server")
    with Redis() as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def url(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis").url
    return f"sqlite:///{tmp_path}/store.sqlite"


@pytest.fixture(scope="module", params=["sqlite", "redis-server", "valkey-server", "cluster"])
def shared_url(request):
    if request.param == "sqlite":
        yield None
    elif request.param == "cluster":
        require("redis-server")
        with cluster() as (url, _):
            yield url
    else:
        require(request.param)
        with Redis(name=request.param) as server:
            yield server.url


@pytest.fixture
def any_url(shared_url, tmp_path):
    """A server is shared, so each test gives its keys a prefix of its own."""
    return shared_url or f"sqlite:///{tmp_path}/any.sqlite"


@pytest.fixture(scope="session")
def trained_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("trained") / "store.sqlite"
    Site(f"sqlite:///{path}").train().store.close()
    return path


@pytest.fixture(scope="session")
def trained_url(trained_file, tmp_path_factory):
    """Shared, so not to be taught."""
    return f"sqlite:///{shutil.copy(trained_file, tmp_path_factory.mktemp('shared'))}"


@pytest.fixture
def site(trained_file, tmp_path):
    """Trained, and this test's own."""
    return Site(f"sqlite:///{shutil.copy(trained_file, tmp_path)}")


@pytest.fixture
def relayed_user(dovecot, tmp_path):
    """A new user of the module's `dovecot`, whose watcher connects through `user.relay`."""
    user = Person(dovecot, Site(f"sqlite:///{tmp_path}/imap.sqlite"))
    with ScriptedImap(dovecot.port) as user.relay:
        user.port = user.relay.port
        yield user
    user.client.shutdown()


@pytest.fixture
def person(newcomer):
    """A module's `newcomer`, after the watcher's first contact."""
    newcomer.look()
    return newcomer


@pytest.fixture(scope="session", params=RELEASED_FORMATS, ids="format {}".format)
def released_format(request):
    return FormatFixture(request.param)


@pytest.fixture(scope="session")
def format_1():
    return FormatFixture(1)


@pytest.fixture(scope="session")
def dkim_key(tmp_path_factory):
    return Key(tmp_path_factory.mktemp("dkim"))


@pytest.fixture(scope="session")
def shared_sink():
    with Sink() as server:
        yield server


@pytest.fixture
def sink(shared_sink):
    shared_sink.reset()
    return shared_sink
