from warploci.jobs import workflow_job
from warploci.scan.findings.stage import run_permutations

with workflow_job(snakemake):
    run_permutations(
        dict(snakemake.input.items()),
        dict(snakemake.params.items()),
        snakemake.output[0],
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
