# Bayesian trees from alignments, and similarity trees from the cohort's SNPs.


include: "trees_settings.smk"


TREE_INPUTS = {name: check_tree(name, tree) for name, tree in settings.get("trees", {}).items()}
TREE_TABLES = [f"results/trees/{{name}}/{table}.tsv" for table in ("splits", "parameters", "convergence")]
TREE_SAMPLES = [f"results/trees/{{name}}/run{run}.{kind}" for run in (1, 2) for kind in "pt"]
CONSENSUS = "results/trees/{name}/consensus.nex"
TARGETS.extend(expand([CONSENSUS, *TREE_TABLES, *TREE_SAMPLES], name=TREE_INPUTS))


rule infer_tree:
    input:
        unpack(lambda wildcards: TREE_INPUTS[wildcards.name]),
    output:
        TREE_TABLES,
        TREE_SAMPLES,
        consensus=CONSENSUS,
    log:
        "logs/trees/{name}.log",
    benchmark:
        "logs/trees/{name}.time.tsv"
    conda:
        DEVICE_ENV
    threads: 8
    resources:
        mem_mb=tree_memory,
        runtime=growing(240, per_input_mb=600),
        gpu=GPUS,
        device=DEVICE,
    params:
        tree=lambda wildcards: settings["trees"][wildcards.name],
        seed=settings["seed"],
        code=code_digest("warploci.phylo.stage"),
    script:
        "../scripts/infer_tree.py"
