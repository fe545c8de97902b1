from warploci.formats.fasta import prepare_database
from warploci.jobs import workflow_job

with workflow_job(snakemake):
    prepare_database(snakemake.input[0], snakemake.output[0])
