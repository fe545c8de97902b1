# Multiple alignments of FASTA files, or of a search's queries and hits.

from warploci.formats.aligned_output import SUFFIXES

for family_name, family in settings.get("alignments", {}).items():
    with plain_errors():
        place = f"alignments.{family_name}"
        if ("sequences" in family) == ("search" in family):
            raise InputError(CONFIG_FILE, "needs either `sequences` or `search`", "Give one.", place)
        if "search" in family and family["search"] not in SEARCHES:
            problem = f"there is no search {family['search']!r}"
            raise InputError(CONFIG_FILE, problem, "Name one under `searches`.", place)
    suffixes = [".fasta", ".png", *(SUFFIXES[name] for name in family["formats"] if name != "fasta")]
    outputs = [f"results/alignments/{family_name}{suffix}" for suffix in suffixes]
    TARGETS += outputs

    rule:
        name:
            f"align_{family_name}"
        input:
            family.get("sequences")
            or [SEARCHES[family["search"]]["queries"], f"results/searches/{family['search']}.fasta"],
        output:
            outputs,
        log:
            f"logs/alignments/{family_name}.log",
        benchmark:
            f"logs/alignments/{family_name}.time.tsv"
        conda:
            DEVICE_ENV
        threads: 8
        resources:
            mem_mb=growing(4000, 100),
            runtime=growing(10, 0.3),
            gpu=GPUS,
            device=DEVICE,
        params:
            code=code_digest("warploci.align.families"),
        script:
            "../scripts/align.py"
