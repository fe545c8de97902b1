from warploci.formats.fasta import prepare_database
from warploci.jobs import job_log

with job_log(snakemake.log[0]):
    prepare_database(snakemake.input[0], snakemake.output[0])
