from warploci.genotypes.stage import run_pca
from warploci.jobs import job_log

with job_log(snakemake.log[0]):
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
