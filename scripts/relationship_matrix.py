from warploci.genotypes.stage import run_relationship
from warploci.jobs import job_log

with job_log(snakemake.log[0]):
    run_relationship(
        snakemake.input.cohort,
        snakemake.input.markers,
        snakemake.output[0].removesuffix(".grm.bin"),
        kind=snakemake.params.kind,
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
