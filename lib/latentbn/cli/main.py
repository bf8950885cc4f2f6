"""The `latentbn` command. Each subcommand imports what it needs only when it runs."""

import argparse
import io
import re
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from latentbn import __version__
from latentbn.errors import InputError, LatentbnWarning
from latentbn.process import claim_process

BAD_INPUT, INTERNAL_ERROR, INTERRUPTED = 2, 3, 130
COMMANDS = {
    "reproduce": "run the notebooks and write their figures and tables",
    "analyze": "rank the latent features of your model, fit a monitor, write a report",
    "check": "test new inputs for a shift against the result of analyze",
    "rank": "rank the columns of a table with a Bayesian SVM",
    "train": "train one of the two bundled networks again",
}


class _Command(argparse.ArgumentParser):
    """Lets options stand between optional positionals, as in `analyze MODEL --out DIR DATA`."""

    _intermixing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._intermixing:  # Before Python 3.12.8, the intermixed parse calls this method.
            return super().parse_known_args(args, namespace)
        self._intermixing = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._intermixing = False


def build_parser() -> argparse.ArgumentParser:
    """The parser of all subcommands."""
    parser = argparse.ArgumentParser(
        prog="latentbn",
        description="Analyse the latent features of neural networks with Bayesian networks.",
        epilog="Exit status: 0 fine, 1 check found a shift or --verify a drift, 2 bad input, "
        "3 an internal error.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND", parser_class=_Command)
    for name, summary in COMMANDS.items():
        module = import_module(f"latentbn.cli.{name}")
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(command)
        flags = {it.dest: it.option_strings[0] for it in command._actions if it.option_strings}
        command.set_defaults(run=module.run, flags=flags)
    return parser


def with_flags(message: object, flags: dict[str, str]) -> str:
    """The message with a flag for each argument that it names, where the command has one.

    >>> with_flags("Give `head='logits'`, `resize=True` or `y=`.", {"head": "-H", "resize": "-R"})
    'Give -H logits, -R or `y=`.'
    """

    def flag(marked: re.Match[str]) -> str:
        value = marked["value"].strip("\"'[]").removesuffix("True")
        return f"{flags[marked['name']]} {value}".strip() if marked["name"] in flags else marked[0]

    text = re.sub(
        r"^\w+(?= must )|(?<=^Unknown )\w+", lambda m: flags.get(m[0], m[0]), str(message)
    )
    return re.sub(r"`(?P<name>\w+)=?(?P<value>[^`\s]*)`", flag, text)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    interrupted: list[int] = []
    args = argparse.Namespace()

    def interrupt(number: int, _: Any) -> None:
        interrupted.append(number)
        raise KeyboardInterrupt

    usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if usual := usual and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, interrupt)
    try:
        return _run(build_parser().parse_args(argv, args))
    except (Exception, KeyboardInterrupt) as error:
        # Ctrl-C in the import of a compiled library comes out as any other error.
        if interrupted or isinstance(error, KeyboardInterrupt):
            return INTERRUPTED
        if isinstance(error, InputError | OSError):
            print(f"error: {with_flags(error, vars(args).get('flags', {}))}", file=sys.stderr)
            return BAD_INPUT
        traceback.print_exc()
        print("This is a fault in latentbn. Please report it.", file=sys.stderr)
        return INTERNAL_ERROR
    finally:
        if usual:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _run(args: argparse.Namespace) -> int:
    noted: set[str] = set()
    claim_process()
    for stream in (sys.stdout, sys.stderr):  # A pipe on Windows cannot spell every name otherwise.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")

    def note(message: Any, *_: Any, **__: Any) -> None:
        if str(message) not in noted:
            noted.add(str(message))
            print(f"note: {with_flags(message, args.flags)}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", LatentbnWarning)
        warnings.simplefilter("ignore", DeprecationWarning)  # They are meant for developers.
        warnings.showwarning = note
        return args.run(args)
