from warploci.formats.bam import index_alignment
from warploci.jobs import workflow_job

with workflow_job(snakemake):
    index_alignment(snakemake.input.alignment, snakemake.input.reference, snakemake.output[0])
