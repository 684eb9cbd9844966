"""A refit in a process of its own, so that it neither slows the watcher nor leaves memory behind.

The settings go to it on standard input, and a failure comes back on standard output.
"""

import json
import os
import pickle
import subprocess
import sys
from contextlib import closing

from bayesmilter.errors import BayesmilterError, StoreError, StoreLossError
from bayesmilter.logs import describe_fault
from bayesmilter.processes import die_with_parent
from bayesmilter.settings import Settings
from bayesmilter.site import Site


def renew_in_a_process(settings: Settings) -> None:
    """As `Upkeep.renew`."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__, str(os.getpid())],
        input=pickle.dumps(settings),
        stdout=subprocess.PIPE,
    )
    if done.returncode:
        raise StoreError(f"a refit ended with status {done.returncode}; check for lack of memory")
    failure = json.loads(done.stdout)
    if "before" in failure:
        raise StoreLossError(failure["before"], failure["now"])
    if failure:
        raise StoreError(failure["text"])


def _renew() -> dict[str, object]:
    try:
        site = Site(pickle.load(sys.stdin.buffer))
        with closing(site.store):
            site.upkeep.renew()
    except StoreLossError as loss:
        return {"before": loss.before, "now": loss.now}
    except (BayesmilterError, OSError) as error:
        return {"text": str(error)}
    except Exception as error:
        return {"text": f"a refit failed with {describe_fault(error)}"}
    return {}


if __name__ == "__main__":
    die_with_parent(int(sys.argv[1]))
    print(json.dumps(_renew()))
