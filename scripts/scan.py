from warploci.jobs import workflow_job
from warploci.scan.stage import run_scan

with workflow_job(snakemake):
    run_scan(
        snakemake.params.test,
        dict(snakemake.input.items()),
        snakemake.params.phenotypes,
        snakemake.params.settings,
        snakemake.output.hits,
        device=snakemake.resources.device,
        threads=snakemake.threads,
        shards=snakemake.input.shards,
    )
