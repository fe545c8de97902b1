from warploci.jobs import job_log
from warploci.scan.findings.stage import run_permutations

with job_log(snakemake.log[0]):
    run_permutations(
        dict(snakemake.input.items()),
        dict(snakemake.params.items()),
        snakemake.output[0],
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
