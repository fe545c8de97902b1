MODEL_TABLES = {
    table: f"results/models/{{name}}/{table}.tsv" for table in ("components", "fixed", "random", "fit")
}


def check_model(name, model):
    """Read a model before any job starts, and tell whether it needs the relationship matrix."""
    from warploci.mixed.errors import blame
    from warploci.mixed.expressions import parse_expression
    from warploci.mixed.formula import parse_formula

    require("phenotypes", f"models.{name}")
    if "subset" in model:
        with plain_errors(), blame(CONFIG_FILE, f"models.{name}.subset"):
            parse_expression(model["subset"], condition=True)
    with plain_errors(), blame(CONFIG_FILE, f"models.{name}.formula"):
        genomic = parse_formula(model["formula"]).genomic
    if genomic:
        require("genotypes", f"models.{name}.formula")
    return genomic


MODEL_IS_GENOMIC = {name: check_model(name, model) for name, model in settings.get("models", {}).items()}
TARGETS.extend(expand(list(MODEL_TABLES.values()), name=MODEL_IS_GENOMIC))


def model_genotypes(wildcards):
    return {"grm": GRM, "cohort": COHORT} if MODEL_IS_GENOMIC[wildcards.name] else {}


rule fit_model:
    input:
        unpack(model_genotypes),
        phenotypes=phenotype_files,
    output:
        **MODEL_TABLES,
    log:
        "logs/models/{name}.log",
    benchmark:
        "logs/models/{name}.time.tsv"
    conda:
        DEVICE_ENV
    threads: 8
    resources:
        mem_mb=growing(2000, per_input_mb=24),
        runtime=growing(20, per_input_mb=0.1),
        gpu=GPUS,
        device=DEVICE,
    params:
        model=lambda wildcards: settings["models"][wildcards.name],
        phenotypes=settings.get("phenotypes"),
        grm=lambda wildcards: GRM_PREFIX if MODEL_IS_GENOMIC[wildcards.name] else None,
        code=code_digest("warploci.mixed.stage"),
    script:
        "../scripts/fit_model.py"
