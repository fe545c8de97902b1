"""The `warploci` command."""

import argparse
import shlex
import sys
from collections.abc import Sequence

from warploci import __version__
from warploci.errors import WarplociError
from warploci.project import start_project


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="warploci", description="Analyses themselves are run with snakemake."
    )
    parser.add_argument("--version", action="version", version=f"warploci {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("init", help="start a project with the example in it").add_argument("folder")
    commands.add_parser("doctor", help="list the devices and check a kernel on each")
    options = parser.parse_args(arguments)
    try:
        if options.command == "init":
            start_project(options.folder)
            print(
                f"Ready. To run the example:\n    cd {shlex.quote(options.folder)} && snakemake --cores all"
            )
        else:
            from warploci.doctor import examine

            sys.exit(0 if examine() else 1)
    except WarplociError as error:
        sys.exit(f"ERROR: {error}")
