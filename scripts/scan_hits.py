from warploci.jobs import workflow_job
from warploci.scan.hits import write_hits

with workflow_job(snakemake):
    write_hits(
        snakemake.input.parts,
        snakemake.output[0],
        snakemake.params.max_rows,
        snakemake.input.trait_map,
        snakemake.params.cis_distance,
    )
