from warploci.jobs import job_log
from warploci.rna.files import fold_files

with job_log(snakemake.log[0]):
    fold_files(
        snakemake.input.sequences,
        list(snakemake.output),
        **snakemake.params.options,
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
