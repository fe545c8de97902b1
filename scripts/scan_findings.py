from warploci.jobs import job_log
from warploci.scan.findings.stage import run_findings

with job_log(snakemake.log[0]):
    run_findings(
        dict(snakemake.input.items()),
        dict(snakemake.params.items()),
        dict(snakemake.output.items()),
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
