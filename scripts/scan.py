from warploci.jobs import job_log
from warploci.scan.stage import run_scan

with job_log(snakemake.log[0]):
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
