from warploci.calling.api import call_variants
from warploci.jobs import workflow_job

with workflow_job(snakemake):
    call_variants(
        snakemake.input.reference,
        {snakemake.wildcards.sample: snakemake.params.alignments},
        snakemake.output.gvcf,
        **snakemake.params.options,
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
