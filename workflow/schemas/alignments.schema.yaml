type: object
propertyNames:
  pattern: '^[A-Za-z0-9][A-Za-z0-9_.-]*$'
  description: An alignment's name becomes that of its files, so use letters, digits, '_', '.' and '-'.
additionalProperties:
  type: object
  additionalProperties: false
  properties:
    sequences: {type: array, items: {type: string}, minItems: 1, x-file: true, description: FASTA files.}
    search: {type: string, description: The name of a search.}
    formats: {type: array, items: {enum: [fasta, clustal, phylip, stockholm]}, uniqueItems: true, default: []}
