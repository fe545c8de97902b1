from warploci.align.stage import run_search
from warploci.jobs import workflow_job

with workflow_job(snakemake):
    run_search(
        snakemake.input.queries,
        snakemake.input.database,
        snakemake.params.options,
        snakemake.input.parts,
        *snakemake.output,
        threads=snakemake.threads,
        device=snakemake.resources.device,
    )
