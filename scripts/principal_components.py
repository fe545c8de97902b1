from warploci.genotypes.stage import run_pca
from warploci.jobs import workflow_job

with workflow_job(snakemake):
    run_pca(
        snakemake.input.cohort,
        snakemake.output.vectors,
        snakemake.output.eigenvalues,
        count=snakemake.params.components,
        max_r2=snakemake.params.max_r2,
        seed=snakemake.params.seed,
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
