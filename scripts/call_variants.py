from pathlib import Path

from warploci.calling.stage import run_calling
from warploci.calling.stale import remove_stale_files
from warploci.jobs import workflow_job

with workflow_job(snakemake):
    run_calling(
        snakemake.input.reference,
        snakemake.params.alignments,
        snakemake.params.options,
        snakemake.output.vcf,
        list(zip(snakemake.input.parts, snakemake.input.counts, strict=True)),
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
    results, logs = Path(snakemake.output.vcf).parents[1], Path(snakemake.log[0]).parent
    remove_stale_files(results, logs, snakemake.params.alignments)
