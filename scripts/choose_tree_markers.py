from warploci.jobs import workflow_job
from warploci.phylo.stage import run_marker_choice

with workflow_job(snakemake):
    run_marker_choice(
        snakemake.input.cohort,
        snakemake.input.parts,
        snakemake.input.variants,
        snakemake.output[0],
        sample_file=snakemake.params.sample_file,
        threads=snakemake.threads,
    )
