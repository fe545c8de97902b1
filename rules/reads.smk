# From FASTQ, BAM or CRAM to the cohort's variant calls.

if "reads" in settings:

    include: "reads_settings.smk"

    TARGETS += [CALLS, "results/variants/summary.tsv"]
    TARGETS += expand(GVCF, sample=SAMPLES) if READS["gvcf"] else []

    rule copy_reference:
        input:
            READS["reference"],
        output:
            fasta=REFERENCE,
            fai=f"{REFERENCE}.fai",
        log:
            "logs/reads/copy_reference.log",
        benchmark:
            "logs/reads/copy_reference.time.tsv"
        conda:
            CPU_ENV
        threads: 1
        resources:
            mem_mb=growing(1000, 2),
            runtime=growing(10, 0.01),
        params:
            code=code_digest("warploci.formats.reference"),
        script:
            "../scripts/copy_reference.py"

    rule build_mapping_index:
        input:
            REFERENCE,
        output:
            multiext(MAPPING_INDEX, ".mbw", ".l2b"),
        log:
            "logs/reads/build_mapping_index.log",
        benchmark:
            "logs/reads/build_mapping_index.time.tsv"
        conda:
            CPU_ENV
        threads: threads_by_size(8)
        resources:
            mem_mb=growing(1000, 20),
            runtime=growing(10, 0.03),
        params:
            code=code_digest("warploci.calling.mapping"),
        script:
            "../scripts/build_mapping_index.py"

    rule map_reads:
        input:
            mapping_index=multiext(MAPPING_INDEX, ".mbw", ".l2b"),
            fastq=lambda wildcards: [path for lane in SAMPLES[wildcards.sample].lanes for path in lane],
        output:
            bam=MAPPED,
            bam_index=MAPPED + BAM_INDEX,
        log:
            "logs/reads/map/{sample}.log",
        benchmark:
            "logs/reads/map/{sample}.time.tsv"
        wildcard_constraints:
            sample=SAMPLE_NAME,
        conda:
            CPU_ENV
        threads: threads_by_size(16)
        resources:
            **resources_for(cost_of(PLAN.mapping, "{sample}")),
        params:
            lanes=lambda wildcards: SAMPLES[wildcards.sample].lanes,
            mark_duplicates=READS["mark_duplicates"],
            code=code_digest("warploci.calling.mapping"),
        script:
            "../scripts/map_reads.py"

    rule index_alignment:
        input:
            alignment=lambda wildcards: GIVEN_ALIGNMENTS[wildcards.name],
            reference=REFERENCE,
            reference_index=f"{REFERENCE}.fai",
        output:
            OWN_INDEX,
        log:
            "logs/reads/index/{name}.log",
        benchmark:
            "logs/reads/index/{name}.time.tsv"
        conda:
            CPU_ENV
        threads: 1
        resources:
            mem_mb=growing(1000),
            runtime=growing(10, 0.001),
        params:
            code=code_digest("warploci.formats.bam"),
        script:
            "../scripts/index_alignment.py"

    rule call_shard:
        input:
            **caller_files(SAMPLES),
        output:
            part=temp("results/variants/parts/{shard}of{shards}.bgz"),
            counts=temp("results/variants/parts/{shard}of{shards}.npz"),
        log:
            "logs/reads/shards/{shard}of{shards}.log",
        benchmark:
            "logs/reads/shards/{shard}of{shards}.time.tsv"
        conda:
            DEVICE_ENV
        threads: threads_for(SHARD_COST)
        resources:
            **resources_for(SHARD_COST),
        params:
            alignments=ALIGNMENTS,
            options=CALLER_OPTIONS,
            code=code_digest("warploci.calling.stage"),
        script:
            "../scripts/call_shard.py"

    # With several shards, this only joins them.
    rule call_variants:
        input:
            **caller_files(SAMPLES),
            parts=[f"{part}.bgz" for part in PARTS],
            counts=[f"{part}.npz" for part in PARTS],
        output:
            vcf=CALLS,
            vcf_index=CALLS + VCF_INDEX,
            summary=expand("results/variants/{name}", name=["summary.tsv", "depth.png", "quality.png"]),
        log:
            "logs/reads/call_variants.log",
        benchmark:
            "logs/reads/call_variants.time.tsv"
        conda:
            DEVICE_ENV
        threads: threads_for(CALLING_COST)
        resources:
            **resources_for(CALLING_COST),
        params:
            alignments=ALIGNMENTS,
            options=CALLER_OPTIONS,
            code=code_digest("warploci.calling.stage"),
        script:
            "../scripts/call_variants.py"

    rule write_gvcf:
        input:
            unpack(lambda wildcards: caller_files([wildcards.sample])),
        output:
            gvcf=GVCF,
            gvcf_index=GVCF + VCF_INDEX,
        log:
            "logs/reads/gvcf/{sample}.log",
        benchmark:
            "logs/reads/gvcf/{sample}.time.tsv"
        wildcard_constraints:
            sample=SAMPLE_NAME,
        conda:
            DEVICE_ENV
        threads: threads_by_size(8)
        resources:
            **resources_for(cost_of(PLAN.gvcf, "{sample}")),
        params:
            alignments=lambda wildcards: ALIGNMENTS[wildcards.sample],
            options=lambda wildcards: calling.gvcf_options(CALLER_OPTIONS, wildcards.sample),
            code=code_digest("warploci.calling.api"),
        script:
            "../scripts/write_gvcf.py"
