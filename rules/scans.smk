# One job for each test of a scan, and one that corrects their hits together.
# A test of pairs may be shared by several jobs; its own job then only merges them.


include: "scans_settings.smk"


for scan_name, scan in settings.get("scans", {}).items():
    if needs_genotypes(scan):
        require("genotypes", f"scans.{scan_name}")
    require("phenotypes", f"scans.{scan_name}")
    TARGETS.append(f"results/scans/{scan_name}/hits.tsv.gz")
    with plain_errors():
        require_columns(PLAN.phenotype_files(), scan_columns(scan))

    for test in scan["tests"]:
        with plain_errors():
            test_settings = settings_of_test(test, scan_name, settings, CONFIG_FILE)
        tables = trait_tables(f"results/scans/{scan_name}/{test}", listed_traits(scan))
        TARGETS += tables if isinstance(tables, list) else [str(tables)]

        parts, shards = f"results/scans/{scan_name}/parts", shard_count(scan, test)
        test_cost = cost_of(PLAN.test, scan_name, test)
        own_cost = cost_of(PLAN.merging, scan_name) if shards else test_cost

        if shards:

            rule:
                name:
                    f"shard_{scan_name}_{test}"
                input:
                    **scan_files(scan, test),
                output:
                    temp(directory(f"{parts}/{test}.{{shard,\\d+}}of{shards}")),
                log:
                    f"logs/scans/{scan_name}/{test}.{{shard}}.log",
                benchmark:
                    f"logs/scans/{scan_name}/{test}.{{shard}}.time.tsv"
                conda:
                    DEVICE_ENV
                threads: threads_for(test_cost)
                resources:
                    **resources_for(test_cost),
                params:
                    test=test,
                    phenotypes=settings["phenotypes"],
                    settings=test_settings,
                    shards=shards,
                    code=code_digest("warploci.scan.stage"),
                script:
                    "../scripts/scan_shard.py"

        rule:
            name:
                f"scan_{scan_name}_{test}"
            input:
                **scan_files(scan, test),
                shards=[f"{parts}/{test}.{n + 1}of{shards}" for n in range(shards)],
            output:
                tables=tables,
                hits=f"{parts}/{test}.arrow",
            log:
                f"logs/scans/{scan_name}/{test}.log",
            benchmark:
                f"logs/scans/{scan_name}/{test}.time.tsv"
            conda:
                DEVICE_ENV
            threads: threads_for(own_cost)
            resources:
                **resources_for(own_cost),
            params:
                test=test,
                phenotypes=settings["phenotypes"],
                settings=test_settings,
                code=code_digest("warploci.scan.stage"),
            script:
                "../scripts/scan.py"


rule scan_hits:
    input:
        trait_map=lambda wildcards: settings["scans"][wildcards.name].get("trait_map", []),
        parts=lambda wildcards: expand(
            "results/scans/{{name}}/parts/{test}.arrow", test=settings["scans"][wildcards.name]["tests"]
        ),
    output:
        "results/scans/{name}/hits.tsv.gz",
    log:
        "logs/scans/{name}/hits.log",
    benchmark:
        "logs/scans/{name}/hits.time.tsv"
    conda:
        CPU_ENV
    threads: 1
    resources:
        mem_mb=growing(1000, 20),
        runtime=growing(10),
    params:
        max_rows=lambda wildcards: settings["scans"][wildcards.name]["max_rows"],
        cis_distance=lambda wildcards: settings["scans"][wildcards.name]["cis_distance"],
        code=code_digest("warploci.scan.hits"),
    script:
        "../scripts/scan_hits.py"
