from warploci.align.stage import run_shard
from warploci.jobs import job_log

with job_log(snakemake.log[0]):
    run_shard(
        snakemake.input.queries,
        snakemake.input.database,
        snakemake.params.options,
        (int(snakemake.wildcards.shard) - 1, int(snakemake.wildcards.shards)),
        snakemake.output[0],
        snakemake.threads,
        snakemake.resources.device,
    )
