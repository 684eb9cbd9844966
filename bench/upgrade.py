"""Have an installed format 1 release learn a corpus, and upgrade its store to this release."""

import json
import subprocess
from pathlib import Path

from bayesmilter.lesson import LABEL_NAMES
from bench import common
from tests.kit import Site, folder_of
from tests.servers.basics import Server
from tests.servers.daemon import run


def mistakes(checked, examples):
    """Ham junked / spam missed."""
    wrong = [0, 0]
    for result in map(json.loads, checked.stdout.splitlines()):
        label = examples[int(Path(result["path"]).stem)].label
        wrong[label] += (result["verdict"] == "spam") != label
    return f"{wrong[0]} / {wrong[1]}"


def study(index, folder, release_command):
    def run_release(*arguments):
        return subprocess.run([release_command, *arguments], capture_output=True, check=True)

    url = f"sqlite:///{folder}/store"
    train, test = common.split(common.load(index))
    learn = ["--store", url, "learn"]
    for label, name in enumerate(LABEL_NAMES):
        raws = (each.raw for each in common.having(label, train))
        learn += f"--{name}", folder_of(folder / name, raws)
    check = ["--store", url, "check", "--json", folder_of(folder / "test", (e.raw for e in test))]
    run_release(*learn)
    before, site = mistakes(run_release(*check), test), Site(url)
    lessons = site.head.lessons
    site.upkeep.offer_settings()
    site.upkeep.run()
    after = mistakes(run(*check), test)
    run(*learn)
    found = 100 * (1 - site.head.former_identities / lessons)
    return lessons, before, after, mistakes(run(*check), test), f"{found:.1f}", site.head.lessons


def main():
    parser = common.parser(__doc__)
    parser.add_argument("--release", required=True, help="the format 1 release's `bayesmilter`")
    arguments = parser.parse_args()
    common.heading(
        "Corpus",
        "Lessons",
        "Format 1",
        "Upgraded",
        "Learned again",
        "Found again %",
        "Lessons then",
    )
    for index in arguments.indexes:
        with Server() as scratch:
            common.row(common.name_of(index), *study(index, scratch.folder, arguments.release))


if __name__ == "__main__":
    main()
