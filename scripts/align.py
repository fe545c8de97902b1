from warploci.align.families import align_files
from warploci.jobs import workflow_job

with workflow_job(snakemake):
    align_files(
        list(snakemake.input),
        list(snakemake.output),
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
