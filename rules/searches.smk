# Exact searches of sequence databases. Searches of one FASTA file share its prepared form.


include: "searches_settings.smk"


for search_name, search in SEARCHES.items():
    outputs = [
        f"results/searches/{search_name}.{kind}" for kind in ("tsv", "fasta", *["txt"] * search["pairwise"])
    ]
    TARGETS += outputs
    own_cost = cost_of(PLAN.hits if search["shards"] > 1 else PLAN.search, search_name)

    rule:
        name:
            f"search_{search_name}"
        input:
            **search_files(search_name),
            parts=search_parts(search_name),
        output:
            outputs,
        log:
            f"logs/searches/{search_name}.log",
        benchmark:
            f"logs/searches/{search_name}.time.tsv"
        conda:
            CPU_ENV if search["shards"] > 1 else DEVICE_ENV
        threads: threads_for(own_cost)
        resources:
            **resources_for(own_cost),
        params:
            options=search_options(search_name),
            code=code_digest("warploci.align.stage"),
        script:
            "../scripts/search.py"


rule search_shard:
    input:
        unpack(lambda wildcards: search_files(wildcards.name)),
    output:
        temp("results/searches/parts/{name}/{shard}of{shards}.npz"),
    log:
        "logs/searches/{name}/{shard}of{shards}.log",
    benchmark:
        "logs/searches/{name}/{shard}of{shards}.time.tsv"
    conda:
        DEVICE_ENV
    threads: threads_for(cost_of(PLAN.search, "{name}"))
    resources:
        **resources_for(cost_of(PLAN.search, "{name}")),
    params:
        options=lambda wildcards: search_options(wildcards.name),
        code=code_digest("warploci.align.stage"),
    script:
        "../scripts/search_shard.py"


rule prepare_database:
    input:
        lambda wildcards: DATABASES[wildcards.name],
    output:
        PREPARED_DATABASE,
    log:
        "logs/searches/databases/{name}.log",
    benchmark:
        "logs/searches/databases/{name}.time.tsv"
    conda:
        CPU_ENV
    threads: 1
    resources:
        **resources_for(preparing_cost),
    params:
        code=code_digest("warploci.formats.fasta"),
    script:
        "../scripts/prepare_database.py"
