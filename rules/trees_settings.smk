# What the rule for trees works out from the config.

TREE_CALLS = "results/genotypes/prepared/tree_calls.npz"
TREE_COST = cost_of(PLAN.tree, "{name}")


def check_tree(name, tree):
    """Read a tree's settings before any job starts, and name the files that it needs."""
    from warploci.phylo.models import parse_model
    from warploci.phylo.priors import parse_priors

    place, models = f"trees.{name}", tree.get("model", {})
    with plain_errors():
        if ("alignment" in tree) == ("sequences" in tree):
            raise InputError(CONFIG_FILE, "needs either `alignment` or `sequences`", "Give one.", place)
        if "sequences" in tree:
            tree["alignment"] = f"results/trees/{name}/alignment.fasta"
        if "generations" in tree and "max_generations" in tree:
            raise InputError(CONFIG_FILE, "has `generations` and `max_generations`", "Keep one.", place)
        for key in {"model", "partitions"} & set(tree) if tree["alignment"] == "genotypes" else ():
            raise InputError(CONFIG_FILE, "genotypes have a model of their own", f"Remove `{key}`.", place)
        try:
            parse_priors(tree["branch_prior"], tree["priors"])
            texts = [models] if isinstance(models, str) else models.values()
            matrices = [path for text in texts for path in parse_model(text).matrix_files]
        except InputError as error:
            raise WarplociError(f"{CONFIG_FILE}, {place}: {error}") from None
    if tree["alignment"] == "genotypes":
        require("genotypes", f"{place}.alignment")
        return {"data": TREE_CALLS}
    return {"data": tree["alignment"], "matrices": matrices, "partitions": tree.get("partitions", [])}


def tree_gpus(wildcards):
    return PLAN.asks_for_gpu(TREE_COST(wildcards)) * settings["trees"][wildcards.name]["gpus"]
