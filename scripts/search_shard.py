from warploci.align.stage import run_shard
from warploci.jobs import workflow_job

with workflow_job(snakemake):
    run_shard(
        snakemake.input.queries,
        snakemake.input.database,
        snakemake.params.options,
        (int(snakemake.wildcards.shard) - 1, int(snakemake.wildcards.shards)),
        snakemake.output[0],
        snakemake.threads,
        snakemake.resources.device,
    )
