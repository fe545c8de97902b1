from warploci.genotypes.stage import run_quality_control
from warploci.jobs import workflow_job

with workflow_job(snakemake):
    run_quality_control(
        snakemake.input.parts,
        **snakemake.output,
        **snakemake.params.settings,
        sheet_sexes=snakemake.params.sheet_sexes,
        phenotypes=snakemake.params.phenotypes,
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
