"""Parse the command line, run the command, and turn its failure into one line and a status."""

import argparse
import gc
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from bayesmilter import VERSION
from bayesmilter.errors import BayesmilterError, UsageError

_PATHS = "a message, a folder of messages, an mbox, a Maildir, or - for standard input"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")

    def _print_message(self, message: str, file: Any = None) -> None:
        """argparse would hide a failure to write."""
        print(message, end="", file=file, flush=True)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        from bayesmilter.model.head import FORMAT

        print(f"bayesmilter {VERSION}, store format {FORMAT}", flush=True)
        parser.exit()


def run() -> NoReturn:
    # NumPy would start a thread for each core, which costs start-up time and is never used.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.stdout is None:
        print("bayesmilter: standard output is closed; send it to /dev/null", file=sys.stderr)
        sys.exit(os.EX_IOERR)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    status = main(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:  # the status says so already, and Python would try once more as it ends
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # spares the collector a last walk over every module
    sys.exit(status)


def main(argv: list[str]) -> int:
    try:
        arguments = _parser().parse_args(argv, argparse.Namespace(config=None, store=None))
        module, function = arguments.command.split(".")
        gc.disable()
        command = getattr(import_module(f"bayesmilter.cli.{module}"), function)
        gc.enable()
        status = command(arguments) or 0
        sys.stdout.flush()
    except BayesmilterError as error:
        print(f"bayesmilter: {error}", file=sys.stderr)
        return error.exit_status
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # which `head` causes on purpose
            place = error.filename or "input or output"
            print(f"bayesmilter: {place} failed: {error.strerror or error}", file=sys.stderr)
        return os.EX_IOERR
    except KeyboardInterrupt:
        return 130
    return status


def _parser() -> _Parser:
    common = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    common.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="default: /etc/bayesmilter/bayesmilter.toml, if it is there",
    )
    common.add_argument(
        "--store", metavar="URL", help="use this store in place of the configured one"
    )
    parser = _Parser(
        "bayesmilter", description="A Bayesian spam filter for Postfix.", parents=[common]
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the release, and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, parents=[common])
        added.set_defaults(command=function)
        return added

    command("serve", "serve.serve", "run the listeners and IMAP watchers")
    command("reload", "serve.reload", "have the daemon take new settings, and say whether it did")
    command("helper", "helper.helper", "for systemd: fetch a secret or a list for the daemon")
    demo = command("demo", "demo.demo", "train on a few messages and send mail through the proxy")
    demo.add_argument(
        "--console", action="store_true", help="show a week of a made-up site instead"
    )

    learn = command("learn", "learn.learn", "learn, relabel or forget messages")
    for label in ("--spam", "--ham", "--forget"):
        learn.add_argument(label, nargs="*", action="extend", metavar="PATH", help=_PATHS)
    learn.add_argument(
        "--sent", nargs="*", action="extend", metavar="PATH", help="note whom --user wrote to"
    )
    learn.add_argument("--user", default="", metavar="NAME", help="who taught it")
    learn.add_argument("paths", nargs="*", help=argparse.SUPPRESS)

    lessons = command("lessons", "learn.lessons", "list people's votes, or undo one person's")
    lessons.add_argument("--user", metavar="NAME", help="only this person's")
    lessons.add_argument("--undo", action="store_true", help="take them back")
    history = command("history", "history.history", "search the deliveries, newest first")
    _history_options(history)
    report = command(
        "report", "history.report", "count the mail judged, junked, rescued and missed"
    )
    for dated in (lessons, history, report):
        dated.add_argument("--since", metavar="WHEN", help="a date, a time, or a span such as 7d")

    check = command("check", "check.check", "show the verdict and the words behind it")
    check.add_argument("paths", nargs="+", metavar="PATH", help=_PATHS)
    filter_ = command("filter", "check.filter_", "copy standard input to output, with the headers")
    for judging in (check, filter_):
        judging.add_argument(
            "--to", action="append", default=[], metavar="ADDRESS", help="judge for this recipient"
        )
    for name, effect in (("allow", "never junk"), ("block", "always junk")):
        add = command(name, f"lists.{name}", f"{effect} these senders, or list them").add_argument
        add("entries", nargs="*", metavar="ADDRESS", help="or @DOMAIN")
        add("--user", metavar="NAME", help="this person's list, in place of the site's")
        add("--remove", action="store_true", help="take them off the list")
    status = command("status", "status.status", "show what is learned and what is missing")
    evaluate = command("evaluate", "evaluate.evaluate", "measure accuracy on a scratch store")
    _evaluate_options(evaluate)
    for reporting in (lessons, history, report, check, status, evaluate):
        reporting.add_argument("--json", action="store_true", help="one JSON object a line")

    dump = command("dump", "backup.dump", "write the whole store to a file")
    dump.add_argument("file", metavar="FILE", help="or - for standard output")
    dump.add_argument("--force", action="store_true", help="even if the store has lost lessons")
    restore = command("restore", "backup.restore", "fill the store from a dump")
    restore.add_argument("file", metavar="FILE", help="or - for standard input")
    restore.add_argument("--force", action="store_true", help="replace a trained store")
    rebuild = command("rebuild", "backup.rebuild", "apply the settings, and count everything again")
    rebuild.add_argument(
        "--accept-loss", action="store_true", help="go on with what is left after a loss of lessons"
    )

    doctor = command("doctor", "doctor.doctor", "find mistakes in the set-up")
    doctor.add_argument(
        "--send", metavar="ADDRESS", help="send a test spam, and see where it lands"
    )
    doctor.add_argument("--user", metavar="NAME", help="whose mailbox that address leads to")
    setup = command("setup", "setup.setup", "connect to Postfix and Dovecot, or print the files")
    _setup_options(setup)
    for asking in (doctor, setup):
        add = asking.add_argument
        add("--postfix", type=Path, metavar="FOLDER", help="Postfix's configuration folder")
        add("--dovecot-config", type=Path, metavar="FILE", help="Dovecot's configuration file")
    return parser


def _history_options(history: argparse.ArgumentParser) -> None:
    add = history.add_argument
    add("--from", dest="sender", metavar="SENDER", help="an address, a domain, or part of a name")
    add("--to", metavar="PERSON", help="an address, a login or an @DOMAIN")
    add("--text", help="part of the subject, or a queue id")
    add("--only", choices=("junked", "delivered", "rescued", "missed", "failed"))
    add("--limit", type=int, metavar="N", help="only the newest N")
    add("--erase", action="store_true", help="erase what is found; with --to alone, all of theirs")
    add("--all", action="store_true", help="with --erase, the whole history and its totals")


def _setup_options(setup: argparse.ArgumentParser) -> None:
    add, one_of = setup.add_argument, setup.add_mutually_exclusive_group().add_argument
    add("mode", nargs="?", choices=("milter", "before-queue", "after-queue", "lmtp"))
    one_of("--apply", action="store_true", help="show each change, and make it")
    one_of("--undo", action="store_true", help="take it all back, but keep what was learned")
    one_of("--write", type=Path, metavar="FOLDER", help="only write the files, into this folder")
    add("--preview", action="store_true", help="show each change, and make none")
    add("--trial", action="store_true", help="beside another filter: other headers, no filing")
    add("--watch", action="store_true", help="learn from all mailboxes, through a master login")
    add("--authserv-id", metavar="NAME", help="trust Authentication-Results with this name")
    add("--console", action="store_true", help="enable the web console, with a random password")
    add("--no-systemd", action="store_true", help="leave starting the daemon to you")
    add("--dovecot", choices=("2.3", "2.4"), help="for the files; default: this host's, or 2.3")


def _evaluate_options(evaluate: argparse.ArgumentParser) -> None:
    add = evaluate.add_argument
    add("index", nargs="?", type=Path, metavar="INDEX", help="`spam PATH` or `ham PATH` a line")
    for label in ("--spam", "--ham"):
        add(label, nargs="+", action="extend", default=[], metavar="PATH", help=_PATHS)
    add(
        "--regime",
        choices=("online", "batch", "corrections", "mailbox", "people"),
        default="online",
        help="what is learned, and when (default: online)",
    )
    add(
        "--method",
        action="append",
        choices=("weighted", "laplace", "tfidf"),
        help="repeat to compare",
    )
    add("--words", action="append", type=int, metavar="N", help="repeat to compare")
    add(
        "--overlook",
        type=float,
        default=0.0,
        metavar="SHARE",
        help="of mistakes, that the simulated user does not correct",
    )
    add(
        "--warm-up",
        type=int,
        metavar="N",
        help="messages not counted (default: 1,000, or a quarter of a smaller set)",
    )
    add("--scores", type=Path, metavar="FILE", help="write LABEL SCORE VERDICT a line")
    add("--report", type=Path, metavar="FILE", help="write an HTML page with charts")
