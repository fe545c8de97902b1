type: object
propertyNames:
  pattern: '^[A-Za-z0-9][A-Za-z0-9_.-]*$'
  description: A search's name becomes that of its files, so use letters, digits, '_', '.' and '-'.
additionalProperties:
  type: object
  additionalProperties: false
  required: [queries, database]
  properties:
    queries: {type: string, x-file: true, description: A FASTA file.}
    database: {type: string, x-file: true, description: 'A FASTA file, or a prepared database.'}
    matrix: {type: string, description: 'Such as BLOSUM62, PAM30 or DNA, or a file.'}
    gap_open: {type: integer, minimum: 0, maximum: 126}
    gap_extend: {type: integer, minimum: 1, maximum: 127}
    max_hits: {type: integer, minimum: 1, maximum: 10000000, default: 500}
    max_evalue: {type: number, exclusiveMinimum: 0, default: 10}
    filter_low_complexity: {type: boolean, default: true}
    pairwise: {type: boolean, default: false}
    shards: {type: integer, minimum: 1, maximum: 10000, default: 1, description: Jobs that share the database.}
