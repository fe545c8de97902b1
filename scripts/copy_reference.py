from warploci.formats.reference import copy_reference
from warploci.jobs import workflow_job

with workflow_job(snakemake):
    copy_reference(snakemake.input[0], snakemake.output.fasta)
