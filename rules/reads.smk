# From FASTQ, BAM or CRAM to the cohort's variant calls.

if "reads" in settings:
    from warploci.formats.sample_sheet import SAMPLE_NAME, read_sample_sheet

    with plain_errors():
        SAMPLES = read_sample_sheet(settings["reads"]["samples"])

    REFERENCE = "results/reference/genome.fa"
    MAPPING_INDEX = "results/reference/minibwa"
    MAPPED = "results/reads/{sample}.bam"
    MB_A_THREAD = 20  # small inputs take one core each, so that many run side by side
    OWN_INDEX = "results/reads/indexes/{sample}/{number}.index"
    # Each sample's (alignment, index) pairs: the files that the user gave, then the one mapped here.
    ALIGNMENTS = {
        sample: [
            (path, OWN_INDEX.format(sample=sample, number=number))
            for number, path in enumerate(files.alignments)
        ]
        + [(MAPPED.format(sample=sample), MAPPED.format(sample=sample) + ".bai")] * bool(files.lanes)
        for sample, files in SAMPLES.items()
    }
    TARGETS.append(CALLS)

    rule copy_reference:
        input:
            settings["reads"]["reference"],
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
        threads: lambda wildcards, input: min(8, 1 + int(input.size_mb / MB_A_THREAD))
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
            bai=f"{MAPPED}.bai",
        log:
            "logs/reads/map/{sample}.log",
        benchmark:
            "logs/reads/map/{sample}.time.tsv"
        wildcard_constraints:
            sample=SAMPLE_NAME,
        conda:
            CPU_ENV
        threads: lambda wildcards, input: min(16, 1 + int(input.size_mb / MB_A_THREAD))
        resources:
            # The index, and a sorting buffer a thread. The reads only stream through.
            mem_mb=lambda wildcards, input, threads, attempt: growing(
                1000 + 700 * threads + sum(input.size_files_mb[:2])
            )(wildcards, input, attempt),
            runtime=growing(10, 0.02),
        params:
            lanes=lambda wildcards: SAMPLES[wildcards.sample].lanes,
            code=code_digest("warploci.calling.mapping"),
        script:
            "../scripts/map_reads.py"

    rule index_alignment:
        input:
            alignment=lambda wildcards: SAMPLES[wildcards.sample].alignments[int(wildcards.number)],
            reference=REFERENCE,
            reference_index=f"{REFERENCE}.fai",
        output:
            OWN_INDEX,
        log:
            "logs/reads/index/{sample}/{number}.log",
        benchmark:
            "logs/reads/index/{sample}/{number}.time.tsv"
        wildcard_constraints:
            sample=SAMPLE_NAME,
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

    rule call_variants:
        input:
            alignments=[path for pairs in ALIGNMENTS.values() for pair in pairs for path in pair],
            reference=REFERENCE,
            reference_index=f"{REFERENCE}.fai",
        output:
            vcf=CALLS,
            tbi=f"{CALLS}.tbi",
        log:
            "logs/reads/call_variants.log",
        benchmark:
            "logs/reads/call_variants.time.tsv"
        conda:
            DEVICE_ENV
        threads: 4
        resources:
            mem_mb=growing(3000 + 10 * len(SAMPLES)),
            runtime=growing(20, 0.002),
            gpu=GPUS,
            device=DEVICE,
        params:
            alignments=ALIGNMENTS,
            options={key: settings["reads"][key] for key in ("ploidy", "min_quality", "min_mapping_quality")},
            code=code_digest("warploci.calling.caller"),
        script:
            "../scripts/call_variants.py"
