from warploci.genotypes.stage import run_kinship
from warploci.jobs import workflow_job

with workflow_job(snakemake):
    run_kinship(
        snakemake.input.cohort,
        snakemake.output[0],
        min_kinship=snakemake.params.min_kinship,
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
