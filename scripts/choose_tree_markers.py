from warploci.jobs import job_log
from warploci.phylo.stage import run_marker_choice

with job_log(snakemake.log[0]):
    run_marker_choice(
        snakemake.input.cohort,
        snakemake.input.parts,
        snakemake.input.variants,
        snakemake.output[0],
        sample_file=snakemake.params.sample_file,
        threads=snakemake.threads,
    )
