# RNA structures of least free energy.


include: "folds_settings.smk"


for fold_name, fold in FOLDS.items():
    outputs = [
        f"results/folds/{fold_name}.{kind}"
        for kind in ("tsv", "fold", *["ct"] * fold["ct"], *["png"] * bool(fold["drawings"]))
    ]
    TARGETS += outputs

    rule:
        name:
            f"fold_{fold_name}"
        input:
            sequences=fold["sequences"],
            parameters=[fold["parameters"]] if Path(fold["parameters"]).is_file() else [],
        output:
            outputs,
        log:
            f"logs/folds/{fold_name}.log",
        benchmark:
            f"logs/folds/{fold_name}.time.tsv"
        conda:
            DEVICE_ENV
        threads: threads_for(cost_of(PLAN.folding, fold_name))
        resources:
            **resources_for(cost_of(PLAN.folding, fold_name)),
        params:
            options={key: value for key, value in fold.items() if key not in ("sequences", "ct")},
            code=code_digest("warploci.rna.files"),
        script:
            "../scripts/fold.py"
