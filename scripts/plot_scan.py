from warploci.jobs import job_log
from warploci.report.scan_plots import run_plots

with job_log(snakemake.log[0]):
    run_plots(
        dict(snakemake.input.items()),
        dict(snakemake.params.items()),
        snakemake.output.plots,
        snakemake.output.lambdas,
    )
