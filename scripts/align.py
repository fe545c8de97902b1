from warploci.align.families import align_files
from warploci.formats.aligned_output import SUFFIXES
from warploci.formats.earlier_outputs import remove_earlier
from warploci.jobs import workflow_job

with workflow_job(snakemake):
    remove_earlier(snakemake.output[0], SUFFIXES.values())
    align_files(
        list(snakemake.input),
        list(snakemake.output),
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
