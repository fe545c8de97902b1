# From a scan's hits to thresholds, loci, a joint model and pictures.


include: "findings_settings.smk"


for scan_name, scan in settings.get("scans", {}).items():
    scan_inputs, scan_settings = of_all_tests(scan_name)
    findings, kept_findings = findings_files(scan_name)
    TARGETS += findings.values()
    permuted_tests = scan["tests"] if scan["permutations"] else []

    for test in permuted_tests:
        with plain_errors():
            check_permutations(scan["permutations"], CONFIG_FILE, f"scans.{scan_name}.permutations")

        rule:
            name:
                f"permute_{scan_name}_{test}"
            input:
                **scan_files(scan, test),
            output:
                f"results/scans/{scan_name}/parts/{test}.thresholds.arrow",
            log:
                f"logs/scans/{scan_name}/{test}.permutations.log",
            benchmark:
                f"logs/scans/{scan_name}/{test}.permutations.time.tsv"
            conda:
                DEVICE_ENV
            threads: 16
            resources:
                **resources_for(cost_of(PLAN.test, scan_name, test, scan["permutations"]), ["gpu"]),
                mem_mb=growing(8000, 0.1),
                runtime=growing(240, scan["permutations"] * (0.1 if test in PAIR_TESTS else 0.0005)),
            params:
                test=test,
                permutations=scan["permutations"],
                phenotypes=settings["phenotypes"],
                settings=settings_of_test(test, scan_name, settings, CONFIG_FILE) | {"seed": settings["seed"]},
                code=code_digest("warploci.scan.findings.permutations"),
            script:
                "../scripts/permute_scan.py"

    rule:
        name:
            f"findings_{scan_name}"
        input:
            **scan_inputs,
            thresholds=[f"results/scans/{scan_name}/parts/{test}.thresholds.arrow" for test in permuted_tests],
        output:
            **findings,
            **kept_findings,
        log:
            f"logs/scans/{scan_name}/findings.log",
        benchmark:
            f"logs/scans/{scan_name}/findings.time.tsv"
        conda:
            DEVICE_ENV
        threads: 16
        resources:
            **resources_for(cost_of(PLAN.test, scan_name, "gwas"), ["gpu"]),
            mem_mb=growing(8000, 0.1),
            runtime=growing(60, 0.02),
        params:
            tests=scan["tests"],
            clump_r2=scan["clump_r2"],
            clump_distance=scan.get("clump_distance"),
            phenotypes=settings["phenotypes"],
            settings=scan_settings,
            code=code_digest("warploci.scan.findings.stage"),
        script:
            "../scripts/scan_findings.py"

    if scan["plots"]:
        TARGETS.append(f"results/scans/{scan_name}/plots")

        rule:
            name:
                f"plots_{scan_name}"
            input:
                **scan_inputs,
                **kept_findings,
                tables=marker_tables(scan_name),
                trait_map=scan.get("trait_map", []),
            output:
                plots=directory(f"results/scans/{scan_name}/plots"),
                lambdas=f"results/scans/{scan_name}/inflation.tsv",
            log:
                f"logs/scans/{scan_name}/plots.log",
            benchmark:
                f"logs/scans/{scan_name}/plots.time.tsv"
            conda:
                CPU_ENV
            threads: 1
            resources:
                mem_mb=growing(4000),
                runtime=growing(30),
            params:
                tests=scan["tests"],
                cis_distance=scan["cis_distance"],
                phenotypes=settings["phenotypes"],
                settings=scan_settings,
                code=code_digest("warploci.report.scan_plots"),
            script:
                "../scripts/plot_scan.py"
