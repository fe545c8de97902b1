# What the rules for reads work out from the config and the sample sheet.

from warploci.calling import settings as calling
from warploci.digest import path_digest
from warploci.formats.bed import read_bed
from warploci.formats.genome import Axis
from warploci.formats.reference import measure_reference, needs_csi
from warploci.formats.sample_sheet import SAMPLE_NAME, read_sample_sheet

READS = settings["reads"]
with plain_errors():
    SAMPLES = read_sample_sheet(READS["samples"])
    AXIS = Axis(measure_reference(READS["reference"], ".snakemake/warploci"))
    CALLER_OPTIONS = calling.caller_options(READS, settings["seed"], SAMPLES, AXIS, CONFIG_FILE)
    if "targets" in READS and workflow.is_main_process:
        read_bed(READS["targets"], AXIS)

BAM_INDEX, VCF_INDEX = (".csi", ".csi") if needs_csi(AXIS.lengths.values()) else (".bai", ".tbi")
REFERENCE = "results/reference/genome.fa"
MAPPING_INDEX = "results/reference/minibwa"
MAPPED = "results/reads/{sample}.bam"
OWN_INDEX = "results/reads/indexes/{name}.index"
GVCF = "results/variants/gvcf/{sample}.g.vcf.gz"
MB_A_THREAD = 20  # small inputs take one core each, so that many run side by side

GIVEN_ALIGNMENTS = {path_digest(path): path for files in SAMPLES.values() for path in files.alignments}
# Each sample's (alignment, index) pairs: the files that the user gave, then the one mapped here.
ALIGNMENTS = {
    sample: [(path, placed(OWN_INDEX.format(name=path_digest(path)))) for path in files.alignments]
    + [tuple(placed(MAPPED.format(sample=sample) + suffix) for suffix in ("", BAM_INDEX))] * bool(files.lanes)
    for sample, files in SAMPLES.items()
}
SHARDS = calling.shard_count(READS["shards"], SAMPLES)
PARTS = [f"results/variants/parts/{n + 1}of{SHARDS}" for n in range(SHARDS)] if SHARDS > 1 else []
SHARD_COST = cost_of(PLAN.calling, SHARDS)
CALLING_COST = cost_of(PLAN.joining) if PARTS else SHARD_COST


def caller_files(samples):
    paths = (path for sample in samples for pair in ALIGNMENTS[sample] for path in pair)
    return {
        "alignments": list(dict.fromkeys(paths)),
        "reference": REFERENCE,
        "reference_index": f"{REFERENCE}.fai",
        "targets": READS.get("targets", []),
    }


def threads_by_size(most):
    """A dry run asks before some inputs are made, and unlike other resources, threads cannot be left open."""
    return lambda wildcards, input: min(
        most,
        1 + int(sum(Path(each).stat().st_size for each in input if Path(each).exists()) / 1e6 / MB_A_THREAD),
    )
