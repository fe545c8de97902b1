from warploci.calling.mapping import map_reads
from warploci.jobs import job_log

with job_log(snakemake.log[0]):
    map_reads(
        snakemake.input[0].removesuffix(".mbw"),
        snakemake.params.lanes,
        snakemake.output.bam,
        sample=snakemake.wildcards.sample,
        mark_duplicates=snakemake.params.mark_duplicates,
        threads=snakemake.threads,
    )
