from warploci.align.families import align_files
from warploci.jobs import job_log

with job_log(snakemake.log[0]):
    align_files(
        list(snakemake.input),
        list(snakemake.output),
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
