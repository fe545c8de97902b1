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
    tests: {type: array, items: {enum: [gwas, dominance, gxe, epistasis, epistasis_gxe]}, minItems: 1, uniqueItems: true, default: [gwas]}
    environment: {type: string}
    relatedness: {enum: [loco, all, none], default: loco}
    repeats: {enum: [random, independent], default: random}
    markers: {type: string, x-file: true, description: A file that lists the markers to test.}
    report_p: {type: number, exclusiveMinimum: 0, maximum: 1, default: 1.0e-5}
    max_rows: {type: integer, minimum: 1, maximum: 100000000, default: 1000000}
    gxe_errors: {enum: [robust, classical], default: robust}
    missing_calls: {enum: [drop, mean]}
    pair_test: {enum: [product, genotypic], default: product}
    min_cell_count: {type: integer, minimum: 0, default: 5}
    max_pair_r2: {type: number, minimum: 0, maximum: 1, default: 0.1}
    pair_with: {type: string, x-file: true, description: A file that lists markers; only their pairs are tested.}
    shards: {type: integer, minimum: 1, maximum: 10000, default: 1, description: Jobs that share a scan of pairs.}
    case: {type: [string, number, boolean], description: The value of a binary trait that marks a case.}
    missing_traits: {enum: [drop, mean], default: drop}
    mixed_model: {enum: [auto, exact, matrix_free], default: auto}
    predictors: {type: string, x-file: true, description: A table of measurements to test in place of genotypes.}
    trait_map: {type: string, x-file: true, description: The chromosomes and positions of the traits' genes.}
    cis_distance: {type: number, minimum: 0, default: 1000000}
    permutations: {type: integer, minimum: 0, maximum: 100000, default: 0}
    clump_r2: {type: number, minimum: 0, maximum: 1, default: 0.1}
    clump_distance: {type: number, minimum: 0}
    joint_model: {type: boolean, default: true}
    plots: {type: boolean, default: true}
