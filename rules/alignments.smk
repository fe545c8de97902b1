# Multiple alignments of FASTA files, of a search's queries and hits, and for trees.

from warploci.formats.aligned_output import SUFFIXES

FAMILIES = {}  # by rule: the inputs, the outputs, and where the logs go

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
    inputs = family.get("sequences") or [
        SEARCHES[family["search"]]["queries"],
        f"results/searches/{family['search']}.fasta",
    ]
    FAMILIES[f"align_{family_name}"] = inputs, outputs, f"logs/alignments/{family_name}"

for tree_name, tree in settings.get("trees", {}).items():
    if "sequences" in tree:
        outputs = [f"results/trees/{tree_name}/alignment.fasta"]
        FAMILIES[f"tree_alignment_{tree_name}"] = tree["sequences"], outputs, f"logs/trees/{tree_name}.align"

for rule_name, (inputs, outputs, logs) in FAMILIES.items():

    rule:
        name:
            rule_name
        input:
            inputs,
        output:
            outputs,
        log:
            f"{logs}.log",
        benchmark:
            f"{logs}.time.tsv"
        conda:
            DEVICE_ENV
        threads: 8
        resources:
            **resources_for(cost_of(PLAN.aligning, [inputs] if isinstance(inputs, str) else inputs), ["gpu"]),
            mem_mb=growing(4000, 100),
            runtime=growing(10, 0.3),
        params:
            code=code_digest("warploci.align.families"),
        script:
            "../scripts/align.py"
