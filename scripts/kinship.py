from warploci.genotypes.stage import run_kinship
from warploci.jobs import job_log

with job_log(snakemake.log[0]):
    run_kinship(
        snakemake.input.cohort,
        snakemake.output[0],
        min_kinship=snakemake.params.min_kinship,
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
