from warploci.calling.caller import call_variants
from warploci.jobs import job_log

with job_log(snakemake.log[0]):
    call_variants(
        snakemake.input.reference,
        snakemake.params.alignments,
        snakemake.output.vcf,
        **snakemake.params.options,
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
