from pathlib import Path

from warploci.jobs import workflow_job
from warploci.phylo.stage import run_tree

with workflow_job(snakemake):
    run_tree(
        snakemake.input.data,
        snakemake.params.tree,
        Path(snakemake.output.consensus).parent,
        seed=snakemake.params.seed,
        memory_gb=snakemake.resources.mem_mb / 1000,
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
