from warploci.jobs import workflow_job
from warploci.report.scan_plots import run_plots

with workflow_job(snakemake):
    run_plots(
        dict(snakemake.input.items()),
        dict(snakemake.params.items()),
        snakemake.output.plots,
        snakemake.output.lambdas,
    )
