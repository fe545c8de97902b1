type: object
propertyNames:
  pattern: '^[A-Za-z0-9][A-Za-z0-9_.-]*$'
  description: A scan's name becomes a folder, so use letters, digits, '_', '.' and '-'.
additionalProperties:
  type: object
  additionalProperties: false
  required: [traits]
  properties:
    traits: {type: [array, string], items: {type: string}, minItems: 1, uniqueItems: true, description: 'Columns, or `all`.'}
    covariates: {type: array, items: {type: string}, default: []}
    factors: {type: array, items: {type: string}, default: [], description: Columns whose numbers are labels.}
    pcs: {type: integer, minimum: 0, default: 0, description: Principal components to use as covariates.}
    tests: {type: array, items: {enum: [gwas, gxe, epistasis]}, minItems: 1, uniqueItems: true, default: [gwas]}
    environment: {type: string}
    relatedness: {enum: [loco, all, none], default: loco}
    repeats: {enum: [random, independent], default: random}
    markers: {type: string, x-file: true, description: A file that lists the markers to test.}
    report_p: {type: number, exclusiveMinimum: 0, maximum: 1, default: 1.0e-5}
    max_rows: {type: integer, minimum: 1, maximum: 100000000, default: 1000000}
    gxe_errors: {enum: [robust, classical], default: robust}
    missing_calls: {enum: [drop, mean]}
    pair_test: {enum: [product], default: product}
    min_cell_count: {type: integer, minimum: 0, default: 5}
    max_pair_r2: {type: number, minimum: 0, maximum: 1, default: 0.1}
