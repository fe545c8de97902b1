type: object
additionalProperties: false
required: [reference, samples]
properties:
  reference: {type: string, x-file: true, description: The genome as FASTA.}
  samples:
    type: string
    x-file: true
    description: A table with the columns `sample`, and `fastq1` and `fastq2` or `alignment`.
  ploidy: {type: integer, minimum: 1, maximum: 12, default: 2, description: Chromosome copies in every sample.}
  min_quality: {type: number, minimum: 0, default: 20, description: The least QUAL of a reported site.}
  min_mapping_quality:
    type: integer
    minimum: 0
    maximum: 255
    default: 20
    description: Reads below this are not used for calling.
