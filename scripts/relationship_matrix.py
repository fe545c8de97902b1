from warploci.genotypes.stage import run_relationship
from warploci.jobs import workflow_job

with workflow_job(snakemake):
    run_relationship(
        snakemake.input.cohort,
        snakemake.input.markers,
        snakemake.output[0].removesuffix(".grm.bin"),
        kind=snakemake.params.kind,
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
