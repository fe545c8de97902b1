# What the rule for trees works out from the config.


def check_tree(name, tree):
    """Read a tree's settings before any job starts, and name the files that it needs."""
    from warploci.phylo.models import parse_model
    from warploci.phylo.priors import parse_branch_prior

    place = f"trees.{name}"
    with plain_errors():
        if "generations" in tree and "max_generations" in tree:
            raise InputError(CONFIG_FILE, "has `generations` and `max_generations`", "Keep one.", place)
        if tree["alignment"] == "genotypes" and "model" in tree:
            raise InputError(CONFIG_FILE, "genotypes have a model of their own", "Remove `model`.", place)
        try:
            parse_branch_prior(tree["branch_prior"], branches=3)
            matrix = parse_model(tree["model"]).matrix_file if "model" in tree else None
        except InputError as error:
            raise WarplociError(f"{CONFIG_FILE}, {place}: {error}") from None
    if tree["alignment"] == "genotypes":
        require("genotypes", f"{place}.alignment")
        return {"data": COHORT}
    return {"data": tree["alignment"], "matrix": matrix or []}


def tree_memory(wildcards, input, attempt):
    """Each chain holds two messages for each character of an alignment: 670 bytes for protein with +G4."""
    tree = settings["trees"][wildcards.name]
    packing = 6 if input.data.endswith(".gz") else 1
    per_chain_mb = 160 if tree["alignment"] == "genotypes" else 700 * packing
    return growing(2000, per_chain_mb * tree["runs"] * tree["chains"])(wildcards, input, attempt)
