type: object
additionalProperties: false
required: [path]
properties:
  path:
    type: [string, array]
    items: {type: string}
    minItems: 1
    x-file: true
    description: A table of records, or a list of tables to join on `id`.
  id: {type: string, description: The column of sample IDs.}
  missing: {type: array, items: {type: [string, number]}, description: Further codes for a missing value.}
