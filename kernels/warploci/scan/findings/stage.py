"""A scan's thresholds and findings, from files to files."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from pyarrow import feather

from warploci.formats.checkpoints import checkpoint_beside, job_key
from warploci.formats.output import StrPath, atomic_path
from warploci.formats.results import write_table
from warploci.scan.findings.api import findings_of, thresholds_of
from warploci.scan.findings.loci import ENDS
from warploci.scan.inputs import input_paths, load_inputs


def _keep(table: pd.DataFrame, path: StrPath) -> None:
    """For later jobs, which need names and numbers just as they are."""
    with atomic_path(path) as partial:
        table.to_feather(partial)


def run_permutations(
    files: Mapping[str, Any], params: Mapping[str, Any], output: StrPath, *, device: str, threads: int
) -> None:
    inputs, settings = load_inputs(files, params["phenotypes"], params["settings"])
    test, permutations = params["test"], params["permutations"]
    key = job_key(__name__, input_paths(files, params["phenotypes"]), dict(params))
    with checkpoint_beside(output, key) as checkpoint:
        _keep(thresholds_of(test, inputs, settings, permutations, device, threads, checkpoint), output)


def run_findings(
    files: Mapping[str, Any],
    params: Mapping[str, Any],
    outputs: Mapping[str, Any],
    *,
    device: str,
    threads: int,
) -> None:
    """`outputs` name the fields of `Findings` to write as tables, and as "NAME_part" those to keep."""
    inputs, settings = load_inputs(files, params["phenotypes"], params["settings"])
    found = findings_of(
        inputs,
        settings,
        dict(zip(params["tests"], map(feather.read_table, files["parts"]), strict=True)),
        [pd.read_feather(path) for path in files["thresholds"]],
        params["clump_r2"],
        params["clump_distance"],
        "joint_effects" in outputs,
        device,
        threads,
    )
    for name, path in outputs.items():
        table = getattr(found, name.removesuffix("_part"))
        if name.endswith("_part"):
            _keep(table, path)
        else:
            write_table(path, table.drop(columns=ENDS, errors="ignore"))
