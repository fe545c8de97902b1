from warploci.calling.mapping import map_reads
from warploci.jobs import workflow_job

with workflow_job(snakemake):
    map_reads(
        snakemake.input[0].removesuffix(".mbw"),
        snakemake.params.lanes,
        snakemake.output.bam,
        sample=snakemake.wildcards.sample,
        mark_duplicates=snakemake.params.mark_duplicates,
        threads=snakemake.threads,
    )
