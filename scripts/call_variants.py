from warploci.calling.stage import run_calling
from warploci.calling.stale import remove_stale_files
from warploci.jobs import job_log

with job_log(snakemake.log[0]):
    run_calling(
        snakemake.input.reference,
        snakemake.params.alignments,
        snakemake.params.options,
        snakemake.output.vcf,
        list(zip(snakemake.input.parts, snakemake.input.counts, strict=True)),
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
    remove_stale_files("results", "logs/reads", snakemake.params.alignments)
