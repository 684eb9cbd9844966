"""Redis or Valkey: alone, behind Sentinel, or as a cluster."""

import resource
import signal
import subprocess
from contextlib import ExitStack, contextmanager

import redis

from tests.servers.basics import HOST, Server, free_port, is_listening, program, wait_for


class Redis(Server):
    def __init__(self, *lines, name="redis-server", sentinel=False):
        super().__init__()
        self.port = free_port()
        self.url = f"redis://{HOST}:{self.port}/0"
        self.client = redis.Redis(HOST, self.port, protocol=2, retry=None)
        own = [f"port {self.port}", f"bind {HOST}", f"dir {self.folder}"]
        own += [] if sentinel else ['save ""', "repl-diskless-sync-delay 0"]
        (self.folder / "redis.conf").write_text("\n".join([*own, *lines, ""]))
        self._command = [program(name), self.folder / "redis.conf", *["--sentinel"] * sentinel]
        self.start()

    def start(self):
        # Python ignores SIGXFSZ, and `block_file_writes` needs the server to inherit that.
        self.launch(self._command, restore_signals=False)
        self.wait_until(lambda: is_listening(self.port))

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    @contextmanager
    def block_file_writes(self):
        """Make each of the server's file writes fail, as on a full disk."""
        self.client.ping()  # Redis listens before it has created its append-only file
        original_limits = resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, (0, original_limits[1]))
        try:
            yield
        finally:
            resource.prlimit(self.process.pid, resource.RLIMIT_FSIZE, original_limits)


@contextmanager
def sentinel_group():
    """Yields the store URL, the master, the replica, and a function for the leader's port."""
    with Redis() as master, Redis(f"replicaof {HOST} {master.port}") as replica:
        wait_for(lambda: replica.client.info()["master_link_status"] == "up")
        with Redis(
            f"sentinel monitor mail {HOST} {master.port} 1",
            # Sentinel can take a second to reach a new master, and must not call that down.
            "sentinel down-after-milliseconds mail 2000",
            "sentinel failover-timeout mail 5000",
            sentinel=True,
        ) as sentinel:
            wait_for(
                lambda: [
                    s
                    for s in sentinel.client.sentinel_slaves("mail")
                    if s["master-link-status"] == "ok"
                ]
            )
            yield (
                f"redis+sentinel://{HOST}:{sentinel.port}/mail",
                master,
                replica,
                lambda: sentinel.client.sentinel_master("mail")["port"],
            )


@contextmanager
def cluster(*lines):
    """Yields the store URL and the three nodes."""
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(Redis("cluster-enabled yes", f"cluster-port {free_port()}", *lines))
            for _ in range(3)
        ]
        addresses = [f"{HOST}:{node.port}" for node in nodes]
        create = [program("redis-cli"), "--cluster", "create", *addresses, "--cluster-yes"]
        subprocess.run(create, check=True, capture_output=True)
        wait_for(
            lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in nodes)
        )
        yield f"redis+cluster://{','.join(addresses)}", nodes


@contextmanager
def replica_of(node):
    """One more node of its cluster, which the others know to be its replica."""
    timeout = f"cluster-node-timeout {node.client.config_get('cluster-node-timeout').popitem()[1]}"
    with Redis("cluster-enabled yes", f"cluster-port {free_port()}", timeout) as replica:
        place = node.client.config_get("cluster-port")["cluster-port"]
        replica.client.execute_command("CLUSTER MEET", HOST, node.port, place)
        name = node.client.execute_command("CLUSTER MYID")
        name = name.decode() if isinstance(name, bytes) else name
        wait_for(lambda: name in str(replica.client.execute_command("CLUSTER NODES")))
        replica.client.execute_command("CLUSTER REPLICATE", name)
        wait_for(lambda: replica.client.info().get("master_link_status") == "up")
        node.client.config_set("repl-ping-replica-period", 1)  # it is listed once it has had data
        wait_for(lambda: str(replica.port) in str(node.client.execute_command("CLUSTER SLOTS")))
        yield replica
