from pathlib import Path

from warploci.jobs import workflow_job
from warploci.mixed.stage import run_model

with workflow_job(snakemake):
    run_model(
        snakemake.params.model,
        snakemake.params.phenotypes,
        Path(snakemake.output[0]).parent,
        grm=snakemake.input.get("grm", [""])[0].removesuffix(".grm.bin"),
        cohort=snakemake.input.get("cohort"),
        markers=snakemake.input.get("markers"),
        kind=snakemake.params.kind,
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
