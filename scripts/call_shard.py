from warploci.calling.stage import run_shard
from warploci.jobs import workflow_job

with workflow_job(snakemake):
    run_shard(
        snakemake.input.reference,
        snakemake.params.alignments,
        snakemake.params.options,
        (int(snakemake.wildcards.shard) - 1, int(snakemake.wildcards.shards)),
        snakemake.output.part,
        snakemake.output.counts,
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
