# From a genotype file, or the cohort's own calls, to the checked cohort and its relationships.

if "genotypes" in settings:
    genotypes = settings["genotypes"]
    if "path" not in genotypes:
        require("reads", "genotypes without a `path`")
    GENOTYPE_FILE = Path(genotypes.get("path", CALLS))
    GENOTYPE_CODE = code_digest("warploci.genotypes.stage")

    # A .bed is streamed where it lies. Other formats are converted once, whatever the filters.
    if GENOTYPE_FILE.suffix.lower() == ".bed" and "map" not in genotypes:
        STORED_GENOTYPES = [
            GENOTYPE_FILE,
            GENOTYPE_FILE.with_suffix(".bim"),
            GENOTYPE_FILE.with_suffix(".fam"),
        ]
    else:
        STORED_GENOTYPES = multiext("results/genotypes/prepared/converted", ".parquet", ".bin")

    TARGETS += ["results/genotypes/variants.tsv.gz", "results/genotypes/samples.tsv"]
    TARGETS += ["results/genotypes/pca.tsv"] if genotypes["components"] else []
    TARGETS += ["results/genotypes/kinship.tsv.gz"] if genotypes["kinship"] else []
    TARGETS += GRM if genotypes["write_grm"] else []

    rule convert_genotypes:
        input:
            genotypes=GENOTYPE_FILE,
            map=genotypes.get("map", []),
        output:
            cohort="results/genotypes/prepared/converted.parquet",
            calls="results/genotypes/prepared/converted.bin",
        log:
            "logs/genotypes/convert.log",
        benchmark:
            "logs/genotypes/convert.time.tsv"
        conda:
            CPU_ENV
        threads: 1
        resources:
            mem_mb=growing(
                2000, 0 if ".vcf" in GENOTYPE_FILE.suffixes or ".bcf" in GENOTYPE_FILE.suffixes else 40
            ),
            runtime=growing(10, 0.03),
        params:
            coding=genotypes.get("coding"),
            code=code_digest("warploci.formats.genotype_files"),
        script:
            "../scripts/convert_genotypes.py"

    rule genotype_qc:
        input:
            STORED_GENOTYPES,
        output:
            cohort=COHORT,
            variants="results/genotypes/variants.tsv.gz",
            samples="results/genotypes/samples.tsv",
        log:
            "logs/genotypes/qc.log",
        benchmark:
            "logs/genotypes/qc.time.tsv"
        conda:
            DEVICE_ENV
        threads: 8
        resources:
            mem_mb=growing(4000, 0.05),
            runtime=growing(10, 0.001),
            gpu=GPUS,
            device=DEVICE,
        params:
            filters={key: genotypes[key] for key in ("min_maf", "max_variant_missing", "max_sample_missing")},
            code=GENOTYPE_CODE,
        script:
            "../scripts/genotype_qc.py"

    rule principal_components:
        input:
            cohort=COHORT,
            calls=STORED_GENOTYPES,
        output:
            vectors="results/genotypes/pca.tsv",
            eigenvalues="results/genotypes/pca_eigenvalues.tsv",
        log:
            "logs/genotypes/pca.log",
        benchmark:
            "logs/genotypes/pca.time.tsv"
        conda:
            DEVICE_ENV
        threads: 16
        resources:
            mem_mb=growing(4000, 0.1),
            runtime=growing(20, 0.01),
            gpu=GPUS,
            device=DEVICE,
        params:
            components=genotypes["components"],
            seed=settings["seed"],
            code=GENOTYPE_CODE,
        script:
            "../scripts/principal_components.py"

    rule kinship:
        input:
            cohort=COHORT,
            calls=STORED_GENOTYPES,
        output:
            "results/genotypes/kinship.tsv.gz",
        log:
            "logs/genotypes/kinship.log",
        benchmark:
            "logs/genotypes/kinship.time.tsv"
        conda:
            DEVICE_ENV
        threads: 16
        resources:
            mem_mb=growing(4000, 0.05),
            runtime=growing(20, 0.02),
            gpu=GPUS,
            device=DEVICE,
        params:
            min_kinship=genotypes["min_kinship"],
            code=GENOTYPE_CODE,
        script:
            "../scripts/kinship.py"

    rule relationship_matrix:
        input:
            cohort=COHORT,
            calls=STORED_GENOTYPES,
            markers=genotypes.get("grm_markers", []),
        output:
            GRM,
        log:
            "logs/genotypes/grm.log",
        benchmark:
            "logs/genotypes/grm.time.tsv"
        conda:
            DEVICE_ENV
        threads: 16
        resources:
            mem_mb=growing(4000, 2),
            runtime=growing(20, 0.02),
            gpu=GPUS,
            device=DEVICE,
        params:
            kind=genotypes["grm"],
            code=GENOTYPE_CODE,
        script:
            "../scripts/relationship_matrix.py"
