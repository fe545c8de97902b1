from warploci.jobs import workflow_job
from warploci.scan.findings.stage import run_findings

with workflow_job(snakemake):
    run_findings(
        dict(snakemake.input.items()),
        dict(snakemake.params.items()),
        dict(snakemake.output.items()),
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
