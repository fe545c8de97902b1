from warploci.jobs import job_log
from warploci.mixed.stage import run_model

with job_log(snakemake.log[0]):
    run_model(
        snakemake.params.model,
        snakemake.params.phenotypes,
        dict(snakemake.output.items()),
        grm=snakemake.params.grm,
        cohort=snakemake.input.get("cohort"),
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
