from warploci.jobs import job_log
from warploci.scan.stage import run_shard

with job_log(snakemake.log[0]):
    run_shard(
        snakemake.params.test,
        dict(snakemake.input.items()),
        snakemake.params.phenotypes,
        snakemake.params.settings,
        snakemake.output[0],
        int(snakemake.wildcards.shard) - 1,
        snakemake.params.shards,
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
