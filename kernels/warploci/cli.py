"""The `warploci` command."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from warploci import __version__
from warploci.errors import WarplociError
from warploci.formats.config import check_config, read_config
from warploci.plan import Plan
from warploci.project import snakefile, start_project
from warploci.report.plan_table import print_plan


def _print_plan(config_file: str, cores: int) -> None:
    schema = Path(snakefile()).with_name("schemas") / "config.schema.yaml"
    print_plan(Plan(check_config(read_config(config_file), schema, config_file)), cores)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="warploci", description="Analyses themselves are run with snakemake."
    )
    parser.add_argument("--version", action="version", version=f"warploci {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("init", help="start a project with the example in it").add_argument("folder")
    commands.add_parser("doctor", help="list the devices and check a kernel on each")
    plan = commands.add_parser("plan", help="predict the jobs' time and memory, without running any")
    plan.add_argument("--configfile", default="config/config.yaml")
    plan.add_argument("--cores", type=int, default=16, help="the most that a job may have")
    options = parser.parse_args(arguments)
    try:
        if options.command == "init":
            start_project(options.folder)
            print(
                f"Ready. To run the example:\n    cd {shlex.quote(options.folder)} && snakemake --cores all"
            )
        elif options.command == "plan":
            _print_plan(options.configfile, max(options.cores, 1))
        else:
            from warploci.doctor import examine

            sys.exit(0 if examine() else 1)
    except WarplociError as error:
        sys.exit(f"ERROR: {error}")
