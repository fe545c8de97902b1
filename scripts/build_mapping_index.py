from warploci.calling.mapping import build_index
from warploci.jobs import workflow_job

with workflow_job(snakemake):
    build_index(snakemake.input[0], snakemake.output[0].removesuffix(".mbw"), snakemake.threads)
