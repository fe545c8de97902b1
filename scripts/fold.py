from warploci.formats.earlier_outputs import remove_earlier
from warploci.jobs import workflow_job
from warploci.rna.files import fold_files

with workflow_job(snakemake):
    remove_earlier(snakemake.output[0], [".ct", ".png"])
    fold_files(
        snakemake.input.sequences,
        list(snakemake.output),
        **snakemake.params.options,
        device=snakemake.resources.device,
        threads=snakemake.threads,
    )
