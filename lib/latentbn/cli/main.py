"""The `latentbn` command. Each subcommand imports what it needs only when it runs."""

import argparse
import io
import json
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Any

from latentbn import __version__
from latentbn.cli import analyze, check, rank, reproduce, train
from latentbn.errors import FLAGS, InputError, LatentbnWarning
from latentbn.process import claim_process

BAD_INPUT, INTERNAL_ERROR, INTERRUPTED = 2, 3, 130
COMMANDS = {
    "reproduce": (reproduce, "run the notebooks and write their figures and tables"),
    "analyze": (analyze, "rank the latent features of your model, fit a monitor, write a report"),
    "check": (check, "test new inputs for a shift against the result of analyze"),
    "rank": (rank, "rank the columns of a table with a Bayesian SVM"),
    "train": (train, "train one of the two bundled networks again"),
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
    for name, (module, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(command)
        flags = {it.dest: it.option_strings[0] for it in command._actions if it.option_strings}
        command.set_defaults(run=module.run, flags=flags)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    args = build_parser().parse_args(argv)
    noted: set[str] = set()
    claim_process()
    for stream in (sys.stdout, sys.stderr):  # A pipe on Windows cannot spell every name otherwise.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")

    def note(message: Any, *_: Any, **__: Any) -> None:
        if str(message) not in noted:
            noted.add(str(message))
            print(f"note: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", LatentbnWarning)
        warnings.simplefilter("ignore", DeprecationWarning)  # They are meant for developers.
        warnings.showwarning = note
        os.environ[FLAGS] = json.dumps(args.flags)
        try:
            return args.run(args)
        except (InputError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            return BAD_INPUT
        except KeyboardInterrupt:
            return INTERRUPTED
        except Exception:
            traceback.print_exc()
            print("This is a fault in latentbn. Please report it.", file=sys.stderr)
            return INTERNAL_ERROR
        finally:
            del os.environ[FLAGS]
