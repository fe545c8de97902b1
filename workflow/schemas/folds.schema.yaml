type: object
propertyNames:
  pattern: '^[A-Za-z0-9][A-Za-z0-9_.-]*$'
  description: A fold's name becomes that of its files, so use letters, digits, '_', '.' and '-'.
additionalProperties:
  type: object
  additionalProperties: false
  required: [sequences]
  properties:
    sequences: {type: string, x-file: true, description: A FASTA file.}
    temperature: {type: number, minimum: -50, maximum: 150, default: 37, description: In degrees Celsius.}
    dangles: {enum: [0, 2], default: 2}
    lonely_pairs: {type: boolean, default: true}
    max_span: {type: integer, minimum: 1}
    constraints: {type: boolean, description: Keep to the lines of dots and brackets after the sequences.}
    parameters: {type: string, default: turner2004, description: 'A set of the viennarna package, or a file.'}
    ct: {type: boolean, default: false}
    drawings: {type: integer, minimum: 0, maximum: 60, default: 6}
