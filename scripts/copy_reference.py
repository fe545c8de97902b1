from warploci.formats.reference import copy_reference
from warploci.jobs import job_log

with job_log(snakemake.log[0]):
    copy_reference(snakemake.input[0], snakemake.output.fasta)
