"""The cost of a config's jobs, from the size of its inputs. The rules ask for their resources by it."""

import importlib.util
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from warploci.align import costs as search_costs
from warploci.calling import costs as calling_costs
from warploci.device.costs import Cost
from warploci.errors import InputError
from warploci.formats import file_sets, sizes
from warploci.genotypes import costs as genotype_costs
from warploci.genotypes.costs import Shape
from warploci.mixed.costs import of_fitting
from warploci.phylo.costs import USUAL_CHAINS, of_sampling
from warploci.scan import costs as scan_costs
from warploci.scan.settings import ScanSettings, settings_of_test, shard_count

_HARD_GENERATIONS_A_TAXON = 10_000
_MOST_MINUTES = 2880  # which most clusters allow. Longer jobs go on from their checkpoints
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


def _is_genomic(model: Mapping[str, Any]) -> bool:
    from warploci.mixed.settings import ModelSettings  # slow to import

    return ModelSettings.checked(model).parsed.needs_genotypes


def _alignment_shape(path: str) -> tuple[int, int, int]:
    """Taxa, distinct sites and states."""
    from warploci.formats.alignments import read_alignment
    from warploci.formats.alphabets import looks_like_dna

    letters = read_alignment(path, warns_of_sets=False).characters
    return len(letters), len({site.tobytes() for site in letters.T}), 4 if looks_like_dna(letters) else 20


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
            "runtime": min(
                factor * int(_SPARE_MINUTES + _TIME_MARGIN * cost.seconds(threads, on_gpu) / 60),
                _MOST_MINUTES,
            ),
        }

    @cached_property
    def _samples(self) -> Mapping[str, Any]:
        from warploci.formats.sample_sheet import read_sample_sheet  # slow to import

        return read_sample_sheet(self._settings["reads"]["samples"])

    def _read_bytes(self, sample: str | None = None) -> int:
        """Of one sample's files or all, as if compressed."""
        paths = {
            path
            for own in ([self._samples[sample]] if sample else self._samples.values())
            for path in own.paths
        }
        return sum(
            Path(path).stat().st_size // (4 if path.endswith(("fq", "fastq")) else 1) for path in paths
        )

    @cached_property
    def _all_read_bytes(self) -> int:
        return self._read_bytes()

    @cached_property
    def _genome(self) -> float:
        return sizes.sequence_sizes(self._settings["reads"]["reference"]).letters

    def mapping(self, sample: str) -> Cost:
        return calling_costs.of_mapping(self._read_bytes(sample), self._genome)

    def calling(self, shards: int = 1) -> Cost:
        return calling_costs.of_calling(self._all_read_bytes / shards, len(self._samples))

    def joining(self) -> Cost:
        return calling_costs.of_joining(self._all_read_bytes, len(self._samples))

    def gvcf(self, sample: str) -> Cost:
        return calling_costs.of_calling(self._read_bytes(sample), 1)

    def _given_cohort(self) -> Shape:
        genotypes, calls = self._settings["genotypes"], self._made / "variants/cohort.vcf.gz"
        if "path" not in genotypes and not calls.exists():
            return Shape(int(self._genome // _BASES_A_MARKER), len(self._samples))
        paths = file_sets.genotype_paths(genotypes.get("path", calls))
        shapes = []
        for part, path in enumerate(paths, 1):
            converted = self._made / f"genotypes/prepared/converted{part}.parquet"
            is_converted = file_sets.format_of(path) not in file_sets.STREAMED and converted.exists()
            shapes.append(
                _size(sizes.genotype_shape, converted if is_converted else path, genotypes.get("sample_file"))
            )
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

    def phenotype_files(self) -> list[str]:
        paths = self._settings["phenotypes"]["path"]
        return [paths] if isinstance(paths, str) else list(paths)

    def _traits(self, scan: Mapping[str, Any]) -> scan_costs.Traits:
        paths, names = self.phenotype_files(), scan["traits"]
        names = [] if names == "all" else [names] if isinstance(names, str) else names
        values = {
            name: n for path in paths for name, n in _size(sizes.distinct_values, path, tuple(names)).items()
        }
        others = {*scan["covariates"], *scan["factors"], scan.get("environment")}
        is_binary = [values.get(name) == 2 for name in names or values.keys() - others]
        return scan_costs.Traits(is_binary.count(False), is_binary.count(True))

    def model(self, name: str) -> Cost:
        """At most, as a model without genotypes has no more levels than records."""
        model, paths = self._settings["models"][name], self.phenotype_files()
        traits = 1 if isinstance(model["traits"], str) else len(model["traits"])
        if _is_genomic(model):
            return of_fitting(self._cohort().samples, self._cohort().markers, traits)
        return of_fitting(max(_size(sizes.count_rows, path) for path in paths), 0, traits)

    def test(self, name: str, test: str, permutations: int = 1) -> Cost:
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
        traits = scan_costs.Traits._make(permutations * each for each in self._traits(scan))
        return scan_costs.of_test(test, cohort, shape, traits, chosen, partners).share(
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

    def aligning(self, paths: Sequence[str]) -> Cost:
        found = [_size(sizes.sequence_sizes, path) for path in paths]
        count = sum(each.records for each in found)
        return search_costs.of_aligning(int(count), sum(each.letters for each in found) / count)

    def tree(self, name: str) -> Cost:
        """How soon runs converge cannot be foreseen, so this is for a rather hard case."""
        tree = self._settings["trees"][name]
        if tree.get("alignment") == "genotypes":
            taxa, states = self._cohort().samples, 4
            patterns = (self._made / "genotypes/prepared/tree_calls.npz").stat().st_size // taxa
        else:
            path = self._made / f"trees/{name}/alignment.fasta" if "sequences" in tree else tree["alignment"]
            taxa, patterns, states = _size(_alignment_shape, path)
        generations = tree.get("generations") or min(
            _HARD_GENERATIONS_A_TAXON * taxa, tree.get("max_generations", math.inf)
        )
        return of_sampling(
            taxa, patterns, states, tree["runs"], tree.get("chains", USUAL_CHAINS), generations
        )

    def _read_jobs(self) -> Iterator[tuple[str, Callable[[], Cost], int]]:
        from warploci.calling.settings import shard_count

        if mapped := [sample for sample, files in self._samples.items() if files.lanes]:
            yield (
                "reads: largest mapping",
                partial(self.mapping, max(mapped, key=self._read_bytes)),
                len(mapped),
            )
        shards = shard_count(self._settings["reads"]["shards"], self._samples)
        yield "reads: calling", partial(self.calling, shards), shards

    def jobs(self) -> Iterator[tuple[str, Callable[[], Cost], int]]:
        """Those that the model covers: each one's name, its cost, and how many there are of it."""
        yield from self._read_jobs() if "reads" in self._settings else ()
        if genotypes := self._settings.get("genotypes"):
            is_modelled = any(map(_is_genomic, self._settings.get("models", {}).values()))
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
        for name in self._settings.get("trees", {}):
            yield f"trees: {name}", partial(self.tree, name), 1

    def unplanned(self) -> list[str]:
        """The config's sections that `jobs` leaves out."""
        return [each for each in ("models", "alignments") if self._settings.get(each)]
