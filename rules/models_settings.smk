# What the models need, settled before any job starts.

MODEL_TABLES = {
    table: f"results/models/{{name}}/{table}.tsv" for table in ("components", "fixed", "random", "fit")
}
MODELS = {}

# Models are read before any job starts. The imports wait until there is one, as they load NumPy.
for model_name, model in settings.get("models", {}).items():
    from warploci.mixed.errors import blame
    from warploci.mixed.settings import MOST_DENSE_RECORDS, ModelSettings

    require("phenotypes", f"models.{model_name}")
    with plain_errors(), blame(CONFIG_FILE, f"models.{model_name}"):
        MODELS[model_name] = ModelSettings.checked(model)
    if MODELS[model_name].parsed.needs_genotypes:
        require("genotypes", f"models.{model_name}.formula")
    TARGETS.extend(expand(list(MODEL_TABLES.values()), name=model_name))


def relationship_sources(wildcards):
    """Models share the matrix's files, unless the cohort is too large for a matrix."""
    found, model = {"pedigree": settings["models"][wildcards.name].get("pedigree", [])}, MODELS[
        wildcards.name
    ]
    if model.parsed.needs_genotypes:
        found |= {"cohort": COHORT, "calls": STORED_GENOTYPES, "markers": genotypes.get("grm_markers", [])}
        with open(checkpoints.genotype_qc.get().output.samples, "rb") as samples:
            if sum(1 for _ in samples) <= MOST_DENSE_RECORDS + 1 and model.solver != "iterative":
                found["grm"] = GRM
    return found


def model_megabytes(wildcards, input, attempt):
    """Genotypes are streamed, so they do not count. Each genomic term adds two matrices to an exact fit."""
    held = sum(Path(each).stat().st_size for each in input if each not in input.get("calls", []))
    return (4000 + (24 + 8 * len(MODELS[wildcards.name].parsed.related)) * held // 10**6) << (attempt - 1)
