MODEL_TABLES = {
    table: f"results/models/{{name}}/{table}.tsv" for table in ("components", "fixed", "random", "fit")
}
MODEL_IS_GENOMIC = {}

# Models are read before any job starts. The imports wait until there is one, as they load NumPy.
for model_name, model in settings.get("models", {}).items():
    from warploci.mixed.errors import blame
    from warploci.mixed.expressions import parse_expression
    from warploci.mixed.formula import parse_formula

    require("phenotypes", f"models.{model_name}")
    if "subset" in model:
        with plain_errors(), blame(CONFIG_FILE, f"models.{model_name}.subset"):
            parse_expression(model["subset"], condition=True)
    with plain_errors(), blame(CONFIG_FILE, f"models.{model_name}.formula"):
        MODEL_IS_GENOMIC[model_name] = parse_formula(model["formula"]).genomic
    if MODEL_IS_GENOMIC[model_name]:
        require("genotypes", f"models.{model_name}.formula")
    TARGETS.extend(expand(list(MODEL_TABLES.values()), name=model_name))


rule fit_model:
    input:
        unpack(lambda wildcards: {"grm": GRM, "cohort": COHORT} if MODEL_IS_GENOMIC[wildcards.name] else {}),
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
