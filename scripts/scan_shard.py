from warploci.jobs import workflow_job
from warploci.scan.stage import run_shard

with workflow_job(snakemake):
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
