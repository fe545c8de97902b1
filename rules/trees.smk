# Bayesian trees from alignments, and similarity trees from the cohort's SNPs.


include: "trees_settings.smk"


TREE_INPUTS = {name: check_tree(name, tree) for name, tree in settings.get("trees", {}).items()}
TREE_FILES = [f"{table}.tsv" for table in ("splits", "parameters", "convergence")]
TREE_FILES += [f"run{run}.{kind}" for run in (1, 2) for kind in "pt"]
TREE_FILES += ["most_credible.nex", "topologies.nex", "tree.png", "traces.png", "agreement.png"]
TREE_OUTPUTS = [f"results/trees/{{name}}/{file}" for file in TREE_FILES]
CONSENSUS = "results/trees/{name}/consensus.nex"
TARGETS.extend(expand([CONSENSUS, *TREE_OUTPUTS], name=TREE_INPUTS))


# Its checkpoint is no output, as Snakemake would remove it.
rule infer_tree:
    input:
        unpack(lambda wildcards: TREE_INPUTS[wildcards.name]),
    output:
        TREE_OUTPUTS,
        consensus=CONSENSUS,
    log:
        "logs/trees/{name}.log",
    benchmark:
        "logs/trees/{name}.time.tsv"
    conda:
        DEVICE_ENV
    threads: threads_for(TREE_COST)
    resources:
        **resources_for(TREE_COST, ["mem_mb", "runtime"]),
        gpu=tree_gpus,
    params:
        tree=lambda wildcards: settings["trees"][wildcards.name],
        seed=settings["seed"],
        code=code_digest("warploci.phylo.stage"),
    script:
        "../scripts/infer_tree.py"


# A job of its own, as the tree's memory follows from how many markers remain.
rule choose_tree_markers:
    input:
        cohort=COHORT,
        parts=lambda wildcards: GENOTYPE_PARTS,
        variants="results/genotypes/variants.tsv.gz",
    output:
        TREE_CALLS,
    log:
        "logs/genotypes/tree_markers.log",
    benchmark:
        "logs/genotypes/tree_markers.time.tsv"
    conda:
        CPU_ENV
    threads: 8
    resources:
        mem_mb=growing(4000, 2),
        runtime=growing(20, 0.01),
    params:
        sample_file=settings.get("genotypes", {}).get("sample_file"),
        code=code_digest("warploci.phylo.stage"),
    script:
        "../scripts/choose_tree_markers.py"
