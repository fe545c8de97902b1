from warploci.formats.genotype_files import convert_genotypes
from warploci.jobs import workflow_job

with workflow_job(snakemake):
    convert_genotypes(
        snakemake.input.genotypes[0],
        snakemake.output.cohort,
        snakemake.output.calls,
        coding=snakemake.params.coding,
        sample_file=snakemake.params.sample_file,
        map=snakemake.input.map or None,
    )
