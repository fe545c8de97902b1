rule fit_model:
    input:
        unpack(relationship_sources),
        # A pedigree may take its sexes from the records.
        unpack(lambda wildcards: phenotype_inputs([settings["models"][wildcards.name], "sex"])),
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
        **resources_for(cost_of(PLAN.model, "{name}"), ["gpu"]),
        mem_mb=model_megabytes,
        runtime=growing(20, per_input_mb=0.1),
    params:
        model=lambda wildcards: settings["models"][wildcards.name] | {"seed": settings["seed"]},
        phenotypes=settings.get("phenotypes"),
        kind=lambda wildcards: MODELS[wildcards.name].parsed.needs_genotypes and genotypes["grm"],
        code=code_digest("warploci.mixed.stage"),
    script:
        "../scripts/fit_model.py"
