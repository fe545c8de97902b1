from warploci.jobs import job_log
from warploci.scan.hits import write_hits

with job_log(snakemake.log[0]):
    write_hits(
        snakemake.input.parts,
        snakemake.output[0],
        snakemake.params.max_rows,
        snakemake.input.trait_map,
        snakemake.params.cis_distance,
    )
