"""All the pictures of a scan, for the workflow and for Python."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyarrow import csv, feather

from warploci.errors import InputError
from warploci.formats.output import StrPath
from warploci.formats.results import write_table
from warploci.formats.trait_map import read_trait_map
from warploci.report.figures import TIMES, shortened
from warploci.report.genome_axis import GenomeAxis
from warploci.report.maps import draw_overview, draw_pair_map
from warploci.report.network import draw_network
from warploci.report.p_values import descending, draw_manhattan, draw_qq, inflation
from warploci.scan.cis import label_cis_trans
from warploci.scan.hits import SIGNIFICANCE, TAIL
from warploci.scan.inputs import Inputs, load_inputs
from warploci.scan.records import group_traits
from warploci.scan.settings import MOST_TRAIT_TABLES, PAIR_TESTS, ScanSettings, table_name

if TYPE_CHECKING:
    from warploci.scan.api import ScanResults
    from warploci.scan.findings.api import Findings

logger = logging.getLogger(__name__)

MOST_TRAITS = 12
_TITLES = {
    "gwas": "additive effects",
    "dominance": "dominance",
    "gxe": f"marker {TIMES} environment",
    "epistasis": "epistasis",
    "epistasis_gxe": f"epistasis {TIMES} environment",
}


@dataclass(frozen=True)
class _ScanPlots:
    """`table_of`(test, trait) has the chromosome and -log10 p of every tested marker."""

    folder: Path
    inputs: Inputs
    settings: ScanSettings
    parts: Mapping[str, pa.Table]
    table_of: Callable[[str, str], pd.DataFrame]
    loci: pd.DataFrame | None
    effects: pd.DataFrame | None
    thresholds: pd.DataFrame | None

    @cached_property
    def _axis(self) -> GenomeAxis:
        return GenomeAxis(self.inputs.tested.markers["chromosome"], self.inputs.tested.markers["position"])

    @cached_property
    def _traits(self) -> list[str]:
        """Strongest first."""
        groups = group_traits(
            self.inputs.records, self.inputs.tested, self.settings, False, self.inputs.components
        )
        hits = pa.concat_tables(
            part.select(["trait", TAIL, "tests"]) for part in self.parts.values()
        ).to_pandas()
        best = (hits[TAIL] - np.log10(hits["tests"])).groupby(hits["trait"]).max().to_dict()
        return sorted(
            (name for group in groups for name in group.traits), key=lambda name: -best.get(name, -np.inf)
        )

    def _path(self, trait: str, *kind: str) -> Path:
        return self.folder / ".".join([table_name(trait).removesuffix(".tsv.gz"), *kind, "png"])

    def draw(self, trait_map: StrPath | None, cis_distance: float) -> pd.DataFrame:
        """Returns the table of lambdas."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if len(self._traits) > MOST_TRAITS:
            logger.info("Of %d traits, the strongest %d are drawn", len(self._traits), MOST_TRAITS)
        rows = []
        for trait in self._traits[:MOST_TRAITS]:
            rows += [self._draw_test(trait, test) for test in self.parts]
            effects = _of(self.effects, trait=trait)
            if len(effects) and (effects["index1"] >= 0).any():
                draw_network(
                    self._path(trait, "network"), self._axis, effects, f"{shortened(trait)}: joint model"
                )
        if trait_map and self.loci is not None:
            for test in (test for test in self.parts if test not in PAIR_TESTS):
                self._draw_overview(test, trait_map, cis_distance)
        return pd.DataFrame(rows, columns=["trait", "test", "lambda", "quantile", "tests"])

    def _draw_test(self, trait: str, test: str) -> tuple[str, str, float, float, int]:
        part, title, count = (
            self.parts[test],
            f"{shortened(trait)}: {_TITLES[test]}",
            self.inputs.tested.shape[0],
        )
        hits = part.filter(pc.field("trait") == trait).select(["index1", "index2", TAIL]).to_pandas()
        tails, loci = hits[TAIL].to_numpy(), _of(self.loci, trait=trait, test=test)
        in_all = part["tests"][0].as_py() if len(part) else None
        if test in PAIR_TESTS:
            ends, leads = (
                each.reindex(columns=["index1", "index2"]).to_numpy(np.intp) for each in (hits, loci)
            )
            draw_pair_map(self._path(trait, test, "pairs"), self._axis, ends, tails, leads, title)
            tests = in_all // len(self._traits) if in_all else self._pairs()
        else:
            markers: Any = hits["index1"].to_numpy(np.intp)
            tests = in_all // len(self._traits) if in_all else count
            if len(self._traits) <= MOST_TRAIT_TABLES:
                markers, tails = slice(None), self._in_marker_order(self.table_of(test, trait))
                tests = int(np.count_nonzero(~np.isnan(tails)))
            made = (in_all or max(tests, 1) * len(self._traits)) * len(self.parts)
            lines = {"Bonferroni": np.log10(made / SIGNIFICANCE)}
            for tail in _of(self.thresholds, trait=trait, test=test).get(TAIL, ()):
                lines |= {} if np.isnan(tail) else {"Permutations": tail}
            named = list(loci.reindex(columns=["index1", TAIL, "marker1"]).itertuples(index=False))
            draw_manhattan(
                self._path(trait, test, "manhattan"), self._axis, markers, tails, title, lines, named
            )
        tails = descending(tails)
        tests = max(tests, len(tails))
        draw_qq(self._path(trait, test, "qq"), tails, tests, title)
        return trait, test, *inflation(tails, tests), tests

    def _pairs(self) -> int:
        names, chosen = self.inputs.tested.markers["marker"], self.inputs.pair_with
        others = 0 if chosen is None else int((~names.isin(chosen)).sum())
        return (len(names) * (len(names) - 1) - others * (others - 1)) // 2

    def _in_marker_order(self, table: pd.DataFrame) -> NDArray[np.float64]:
        """A table may take the chromosomes in another order, but keeps that of the markers within each."""
        codes, names = self.inputs.tested.markers["chromosome"].factorize()
        own, spelled = table["chromosome"].factorize()
        spelled = [
            name if name in names else name.removeprefix("'") for name in spelled
        ]  # see formats.results
        tails = np.empty(len(codes))
        order = np.argsort(names.get_indexer(spelled).astype(np.int32)[own], kind="stable")
        tails[np.argsort(codes, kind="stable")] = table[TAIL].to_numpy(float)[order]
        return tails

    def _draw_overview(self, test: str, trait_map: StrPath, cis_distance: float) -> None:
        genes = read_trait_map(trait_map)
        genes = genes[genes.index.isin(self._traits)].assign(
            position=lambda each: (each["start"] + each["end"]) / 2
        )
        loci = _of(self.loci, test=test).rename(
            columns={"chromosome1": "chromosome", "position1": "position"}
        )
        labels = label_cis_trans(loci, trait_map, cis_distance)
        loci = loci.assign(gene=genes.index.get_indexer(loci["trait"]), is_cis=labels == "cis")[
            labels.notna()
        ]
        title = f"{len(genes):,} traits: {_TITLES[test]}"
        draw_overview(self.folder / f"{test}.overview.png", self.inputs.tested.markers, genes, loci, title)


def _of(table: pd.DataFrame | None, **values: str) -> pd.DataFrame:
    return (
        pd.DataFrame() if table is None else table[(table[list(values)] == list(values.values())).all(axis=1)]
    )


def plot_scan(
    scan: "ScanResults",
    folder: StrPath,
    findings: "Findings | None" = None,
    *,
    trait_map: StrPath | None = None,
    cis_distance: float = 1e6,
) -> pd.DataFrame:
    """Draw the 12 strongest traits of a scan into `folder`, and return their genomic-control lambdas.

    Parameters
    ----------
    scan
        From `scan_markers`.
    findings
        From `scan_findings`. They add the lead markers, the thresholds and the joint model's network.
    trait_map
        A table of where the traits' genes lie, for an overview of all traits' loci. It needs `findings`.
    """
    if trait_map and findings is None:
        raise InputError(trait_map, "is drawn against loci", "Pass the result of `scan_findings` too.")
    tables: Sequence[Any] = (
        (findings.loci, findings.joint_effects, findings.thresholds) if findings else [None] * 3
    )
    parts = dict(zip(scan.tables, scan.parts, strict=True))
    return _ScanPlots(
        Path(folder), scan.inputs, scan.settings, parts, lambda test, trait: scan.tables[test][trait], *tables
    ).draw(trait_map, cis_distance)


def _read_tails(path: Path) -> pd.DataFrame:
    types = {"chromosome": pa.dictionary(pa.int32(), pa.string()), TAIL: pa.float64()}
    with csv.open_csv(
        path,
        parse_options=csv.ParseOptions(delimiter="\t", newlines_in_values=True),
        convert_options=csv.ConvertOptions(column_types=types, include_columns=list(types)),
    ) as reader:
        return reader.read_pandas()


def run_plots(files: Mapping[str, Any], params: Mapping[str, Any], folder: StrPath, lambdas: StrPath) -> None:
    """The tables of each test lie beside `folder`."""
    inputs, settings = load_inputs(files, params["phenotypes"], params["settings"])
    plots = _ScanPlots(
        Path(folder),
        inputs,
        settings,
        dict(zip(params["tests"], map(feather.read_table, files["parts"]), strict=True)),
        lambda test, trait: _read_tails(Path(folder).parent / test / table_name(trait)),
        *(
            pd.read_feather(files[name]) if name in files else None
            for name in ("loci_part", "joint_effects_part", "thresholds_part")
        ),
    )
    write_table(lambdas, plots.draw(files.get("trait_map"), params["cis_distance"]))
