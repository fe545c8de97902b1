from pathlib import Path

from warploci.jobs import job_log
from warploci.phylo.stage import run_tree

with job_log(snakemake.log[0]):
    run_tree(
        dict(snakemake.input.items()),
        snakemake.params.tree,
        Path(snakemake.output.consensus).parent,
        sample_file=snakemake.params.sample_file,
        seed=snakemake.params.seed,
        memory_gb=snakemake.resources.mem_mb / 1000,
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
