# From a genotype file, or the cohort's own calls, to the checked cohort and its relationships.

from warploci.formats import file_sets

if "genotypes" in settings:
    genotypes = settings["genotypes"]
    if "path" not in genotypes:
        require("reads", "genotypes without a `path`")
    if "sex" in genotypes:
        require("phenotypes", "genotypes.sex")
    GENOTYPE_CODE = code_digest("warploci.genotypes.stage")
    SAMPLE_FILE = genotypes.get("sample_file")
    QC_KEYS = ["min_maf", "max_variant_missing", "max_sample_missing", "min_hwe_p", "sample_file", "sex"]
    QC_KEYS += ["autosomes", "inheritance", "remove_sex_mismatches", "remove_duplicates"]

    # A .bed or .pgen is streamed where it lies. Other formats are converted once, whatever the filters.
    GENOTYPE_PARTS, STORED_GENOTYPES, TO_CONVERT = [], [], {}
    with plain_errors():
        GENOTYPE_FILES = file_sets.genotype_paths(genotypes["path"]) if "path" in genotypes else [Path(CALLS)]
        for part, path in enumerate(GENOTYPE_FILES, 1):
            file_sets.check_options(path, genotypes.get("coding"), genotypes.get("map"), SAMPLE_FILE)
            files = [path, *file_sets.companions(path, SAMPLE_FILE)]
            if file_sets.format_of(path) not in file_sets.STREAMED:
                TO_CONVERT[str(part)] = files
                files = multiext(f"results/genotypes/prepared/converted{part}", ".parquet", ".bin")
            GENOTYPE_PARTS.append(files[0])
            STORED_GENOTYPES += files

    TARGETS += ["results/genotypes/variants.tsv.gz", "results/genotypes/samples.tsv"]
    TARGETS += ["results/genotypes/pca.tsv"] if genotypes["components"] else []
    TARGETS += ["results/genotypes/kinship.tsv.gz"] if genotypes["kinship"] else []
    TARGETS += GRM if genotypes["write_grm"] else []

    rule convert_genotypes:
        input:
            genotypes=lambda wildcards: TO_CONVERT[wildcards.part],
            map=genotypes.get("map", []),
        output:
            cohort="results/genotypes/prepared/converted{part}.parquet",
            calls="results/genotypes/prepared/converted{part}.bin",
        log:
            "logs/genotypes/convert{part}.log",
        benchmark:
            "logs/genotypes/convert{part}.time.tsv"
        conda:
            CPU_ENV
        threads: 1
        resources:
            mem_mb=growing(2000, 40 if "table" in map(file_sets.format_of, GENOTYPE_FILES) else 0.05),
            runtime=growing(10, 0.03),
        params:
            coding=genotypes.get("coding"),
            sample_file=SAMPLE_FILE,
            code=code_digest("warploci.formats.genotype_files"),
        script:
            "../scripts/convert_genotypes.py"

    # A genomic model waits for it, to see whether the cohort is too large for a matrix.
    checkpoint genotype_qc:
        input:
            **(phenotype_inputs(genotypes["sex"]) if "sex" in genotypes else {}),
            parts=GENOTYPE_PARTS,
            calls=STORED_GENOTYPES,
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
        threads: threads_for(cost_of(PLAN.quality_control))
        resources:
            **resources_for(cost_of(PLAN.quality_control)),
        params:
            settings={key: genotypes.get(key) for key in QC_KEYS},
            phenotypes=settings["phenotypes"] if "sex" in genotypes else None,
            sheet_sexes=None if "path" in genotypes or not READS["contig_ploidy"] else calling.sexes(SAMPLES),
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
        threads: threads_for(cost_of(PLAN.components))
        resources:
            **resources_for(cost_of(PLAN.components)),
        params:
            components=genotypes["components"],
            max_r2=genotypes.get("pca_max_r2"),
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
        threads: threads_for(cost_of(PLAN.kinship))
        resources:
            **resources_for(cost_of(PLAN.kinship)),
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
        threads: threads_for(cost_of(PLAN.relationship))
        resources:
            **resources_for(cost_of(PLAN.relationship)),
        params:
            kind=genotypes["grm"],
            code=GENOTYPE_CODE,
        script:
            "../scripts/relationship_matrix.py"
