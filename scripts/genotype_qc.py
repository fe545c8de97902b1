from warploci.genotypes.stage import run_quality_control
from warploci.jobs import job_log

with job_log(snakemake.log[0]):
    run_quality_control(
        snakemake.input[0],
        **snakemake.output,
        **snakemake.params.filters,
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
