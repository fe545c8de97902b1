from warploci.align.stage import run_search
from warploci.jobs import job_log

with job_log(snakemake.log[0]):
    run_search(
        snakemake.input.queries,
        snakemake.input.database,
        snakemake.params.options,
        snakemake.input.parts,
        *snakemake.output,
        threads=snakemake.threads,
        device=snakemake.resources.device,
    )
