from warploci.calling.mapping import build_index
from warploci.jobs import job_log

with job_log(snakemake.log[0]):
    build_index(snakemake.input[0], snakemake.output[0].removesuffix(".mbw"), snakemake.threads)
