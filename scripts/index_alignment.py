from warploci.formats.bam import index_alignment
from warploci.jobs import job_log

with job_log(snakemake.log[0]):
    index_alignment(snakemake.input.alignment, snakemake.input.reference, snakemake.output[0])
