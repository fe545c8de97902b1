"""The cost of a config's jobs, from the size of its inputs. The rules ask for their resources by it."""

import importlib.util
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

from warploci.align import costs as search_costs
from warploci.device.costs import Cost
from warploci.errors import InputError
from warploci.formats import file_sets, sizes
from warploci.genotypes import costs as genotype_costs
from warploci.genotypes.costs import Shape
from warploci.scan import costs as scan_costs
from warploci.scan.settings import ScanSettings, settings_of_test, shard_count

_USUAL_HITS = 50  # of a query
_BASES_A_MARKER = 700  # in a cohort that is yet to be called
# A request allows for compiling, for slower nodes, and for data that is harder than its size tells.
_SPARE_MB, _MEMORY_MARGIN, _SPARE_MINUTES, _TIME_MARGIN = 1500, 1.5, 15, 5


@cache
def _measured(measure: Any, path: str, _: int, *more: Any) -> Any:
    return measure(path, *more)


def _size(measure: Any, path: str | Path, *more: Any) -> Any:
    """Measured again only when the file has changed."""
    return _measured(measure, str(path), Path(path).stat().st_mtime_ns, *more)


def _lengths(path: str) -> Any:
    import numpy as np

    from warploci.formats.fasta import parse_records

    bodies = parse_records(path, lambda body: len(body.encode().translate(None, b" \t\n.x|<>()-")), "")
    return np.array([length for records in bodies for _, length in records])


class Plan:
    """`made` is the folder of results. What earlier jobs have put there is a better guide than the inputs."""

    def __init__(self, settings: Mapping[str, Any], made: str = "results") -> None:
        self._settings, self._made = settings, Path(made)
        # The node that submits often has no card, so `auto` counts on one wherever CuPy is installed.
        self.may_use_gpu = settings["device"] == "gpu" or (
            settings["device"] == "auto" and importlib.util.find_spec("cupy") is not None
        )

    def asks_for_gpu(self, cost: Cost) -> bool:
        is_forced = self._settings["device"] == "gpu" and any(kind.card for kind in cost.operations)
        return is_forced or (self.may_use_gpu and cost.is_worth_a_gpu)

    def request(self, cost: Cost, threads: int, attempt: int) -> dict[str, int]:
        """Snakemake's resources. Memory and time double with each attempt."""
        on_gpu, factor = self.asks_for_gpu(cost), 2 ** (attempt - 1)
        return {
            "gpu": int(on_gpu),
            "mem_mb": factor * int(_SPARE_MB + _MEMORY_MARGIN * cost.megabytes(threads, on_gpu)),
            "runtime": factor * int(_SPARE_MINUTES + _TIME_MARGIN * cost.seconds(threads, on_gpu) / 60),
        }

    def _given_cohort(self) -> Shape:
        genotypes, calls = self._settings["genotypes"], self._made / "variants/cohort.vcf.gz"
        if "path" not in genotypes and not calls.exists():
            reads = self._settings["reads"]
            markers = _size(sizes.sequence_sizes, reads["reference"]).letters // _BASES_A_MARKER
            return Shape(int(markers), _size(sizes.count_rows, reads["samples"]) - 1)
        paths = file_sets.genotype_paths(genotypes.get("path", calls))
        shapes = [_size(sizes.genotype_shape, path, genotypes.get("sample_file")) for path in paths]
        return Shape(
            sum(markers for markers, _ in shapes), shapes[0][1], file_sets.format_of(paths[0]) != "bgen"
        )

    def _cohort(self) -> Shape:
        """After quality control, if that is done."""
        given, checked = self._given_cohort(), self._made / "genotypes/prepared/cohort.parquet"
        return (
            Shape._make([*_size(sizes.genotype_shape, checked), given.hard_calls])
            if checked.exists()
            else given
        )

    def quality_control(self) -> Cost:
        return genotype_costs.of_quality_control(self._given_cohort())

    def components(self) -> Cost:
        return genotype_costs.of_components(self._cohort())

    def kinship(self) -> Cost:
        return genotype_costs.of_kinship(self._cohort())

    def relationship(self) -> Cost:
        return genotype_costs.of_relationship(self._cohort(), self._settings["genotypes"]["grm"])

    def _traits(self, scan: Mapping[str, Any]) -> scan_costs.Traits:
        paths, names = self._settings["phenotypes"]["path"], scan["traits"]
        names = [] if names == "all" else [names] if isinstance(names, str) else names
        paths = [paths] if isinstance(paths, str) else paths
        values = {
            name: n for path in paths for name, n in _size(sizes.distinct_values, path, tuple(names)).items()
        }
        others = {*scan["covariates"], *scan["factors"], scan.get("environment")}
        is_binary = [values.get(name) == 2 for name in names or values.keys() - others]
        return scan_costs.Traits(is_binary.count(False), is_binary.count(True))

    def test(self, name: str, test: str) -> Cost:
        """Of one job, where several share it."""
        scan = self._settings["scans"][name]
        shape = (
            Shape._make([*_size(sizes.genotype_shape, scan["predictors"]), False])
            if "predictors" in scan
            else self._cohort()
        )
        cohort = shape if scan["relatedness"] == "none" else self._cohort()
        if "markers" in scan:
            shape = shape._replace(markers=min(shape.markers, _size(sizes.count_names, scan["markers"])))
        partners = _size(sizes.count_names, scan["pair_with"]) if "pair_with" in scan else 0
        own = settings_of_test(test, name, self._settings, "The config")
        chosen = ScanSettings(**{key: value for key, value in own.items() if key != "pcs"})
        return scan_costs.of_test(test, cohort, shape, self._traits(scan), chosen, partners).share(
            shard_count(scan, test) or 1
        )

    def merging(self, name: str) -> Cost:
        """The shards of a scan of pairs."""
        scan = self._settings["scans"][name]
        return scan_costs.of_merging(
            Shape(0, 0) if "predictors" in scan else self._cohort(), scan["max_rows"]
        )

    def preparing(self, database: str) -> Cost:
        letters, _, longest = _size(sizes.sequence_sizes, database)
        return search_costs.of_preparing(letters, longest)

    def hits(self, name: str) -> Cost:
        """Aligning those of a search."""
        search = self._settings["searches"][name]
        queries, database = (_size(sizes.sequence_sizes, search[key]) for key in ("queries", "database"))
        return search_costs.of_hits(
            queries.records * min(search["max_hits"], database.records, _USUAL_HITS), database.longest
        )

    def search(self, name: str) -> Cost:
        """Of one job, where several share it."""
        search = self._settings["searches"][name]
        queries, database = (_size(sizes.sequence_sizes, search[key]) for key in ("queries", "database"))
        return (search_costs.of_scan(queries.letters, database.letters) + self.hits(name)).share(
            search["shards"]
        )

    def folding(self, name: str) -> Cost:
        from warploci.rna.costs import LONGEST_SPAN, of_folding

        fold = self._settings["folds"][name]
        lengths = _size(_lengths, fold["sequences"])
        if (span := min(fold.get("max_span", lengths.max()), lengths.max())) > LONGEST_SPAN:
            remedy = "Set `max_span`. A sequence of n bases then needs 8 n x `max_span` bytes."
            raise InputError(
                fold["sequences"],
                f"has {lengths.max():,} bases, too many to fold whole",
                remedy,
                f"record {lengths.argmax() + 1}",
            )
        return of_folding(lengths, span)

    def jobs(self) -> Iterator[tuple[str, Callable[[], Cost], int]]:
        """Those that the model covers: each one's name, its cost, and how many there are of it."""
        if genotypes := self._settings.get("genotypes"):
            is_modelled = any("genomic" in str(model) for model in self._settings.get("models", {}).values())
            for name, cost, is_wanted in (
                ("quality control", self.quality_control, True),
                ("PCA", self.components, genotypes["components"]),
                ("kinship", self.kinship, genotypes["kinship"]),
                ("relationship matrix", self.relationship, genotypes["write_grm"] or is_modelled),
            ):
                if is_wanted:
                    yield f"genotypes: {name}", cost, 1
        for name, scan in self._settings.get("scans", {}).items():
            for test in scan["tests"]:
                yield f"scans: {name}, {test}", partial(self.test, name, test), shard_count(scan, test) or 1
        for name, search in self._settings.get("searches", {}).items():
            if not search["database"].endswith(".arrow"):
                yield f"searches: {name}, preparing", partial(self.preparing, search["database"]), 1
            yield f"searches: {name}", partial(self.search, name), search["shards"]
        for name in self._settings.get("folds", {}):
            yield f"folds: {name}", partial(self.folding, name), 1

    def unplanned(self) -> list[str]:
        """The config's sections that `jobs` leaves out."""
        return [each for each in ("reads", "models", "alignments", "trees") if self._settings.get(each)]
