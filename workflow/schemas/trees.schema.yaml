type: object
propertyNames:
  pattern: ^\w[\w.-]*$
  maxLength: 100
  description: A tree's name becomes a folder, so use letters, digits, _, . and - only.
additionalProperties:
  type: object
  additionalProperties: false
  description: A tree needs `alignment`, a file of aligned sequences or the word genotypes.
  properties:
    alignment:
      type: string
      x-file: true
      x-keywords: [genotypes]
      x-made: [results/alignments/]
      description: A FASTA, PHYLIP or NEXUS file of aligned sequences, or the word genotypes.
    sequences: {type: string, x-file: true, description: A FASTA file to align first.}
    model:
      type: [string, object]
      additionalProperties: {type: string}
      description: As in IQ-TREE, such as GTR+G4 or "LG+G4{0.8}", or one for each partition.
    partitions: {type: string, x-file: true, description: "NEXUS charsets, or a file in RAxML's format."}
    outgroup: {type: array, items: {type: [string, integer]}, default: []}
    priors:
      type: object
      default: {}
      additionalProperties: false
      properties:
        alpha: &prior {type: string, description: 'Such as "uniform(0, 1)".'}
        pinvar: *prior
        kappa: *prior
        rates: *prior
        frequencies: *prior
        partition_rates: *prior
    branch_prior:
      type: string
      default: gamma_dirichlet(1, 0.1)
      description: Write exponential(RATE) or "gamma_dirichlet(SHAPE, RATE)".
    generations: {type: integer, minimum: 100, maximum: 1000000000000, description: Run exactly so long.}
    max_generations:
      type: integer
      minimum: 100
      maximum: 1000000000000
      description: Stop here even if the runs have not converged.
    runs: {type: integer, minimum: 2, maximum: 64, default: 2, description: Convergence is judged between runs.}
    chains: {type: integer, minimum: 1, maximum: 64, description: One cold and the rest heated.}
    gpus: {type: integer, minimum: 1, maximum: 16, default: 1, description: Cards that share the site patterns.}
