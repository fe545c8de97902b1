type: object
additionalProperties: false
required: [reference, samples]
properties:
  reference: {type: string, x-file: true, description: The genome as FASTA.}
  samples:
    type: string
    x-file: true
    description: A table with the columns `sample`, and `fastq1` and `fastq2` or `alignment`.
  ploidy: {type: integer, minimum: 1, maximum: 64, default: 2, description: Chromosome copies where the sheet gives none.}
  contig_ploidy:
    type: object
    default: {}
    additionalProperties:
      type: [integer, object]
      minimum: 0
      maximum: 64
      description: A number of copies, or one for each of `male`, `female` or some samples.
      additionalProperties: {type: integer, minimum: 0, maximum: 64}
  targets: {type: string, x-file: true, description: A BED file.}
  min_quality: {type: number, minimum: 0, default: 20, description: The least QUAL of a reported site.}
  min_mapping_quality:
    type: integer
    minimum: 0
    maximum: 255
    default: 20
    description: Reads below this are not used for calling.
  max_depth: {type: integer, minimum: 10, maximum: 100000, default: 500, description: Deeper data is sampled down.}
  mark_duplicates: {type: boolean, default: true}
  filters:
    type: object
    default: {}
    additionalProperties: false
    properties:
      min_qd: &limit {type: [number, "null"], description: 'A number, or null for no such filter.'}
      max_fs: *limit
      max_sor: *limit
      min_mq: *limit
      min_mq_rank_sum: *limit
      min_read_pos_rank_sum: *limit
  gvcf: {type: boolean, default: false}
  shards: {type: [integer, string], pattern: '^auto$', minimum: 1, maximum: 10000, default: auto, description: 'A number of jobs, or `auto`.'}
