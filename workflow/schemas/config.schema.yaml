$schema: https://json-schema.org/draft/2020-12/schema
description: The config of a warploci run. A section that is left out does not run.
type: object
additionalProperties: false
properties:
  seed: {type: integer, minimum: 0, default: 1, description: Seeds everything that is random.}
  device: {enum: [auto, cpu, gpu], default: auto}
  reads: {$ref: reads.schema.yaml}
  genotypes: {$ref: genotypes.schema.yaml}
  phenotypes: {$ref: phenotypes.schema.yaml}
  models: {$ref: models.schema.yaml}
  scans: {$ref: scans.schema.yaml}
  searches: {$ref: searches.schema.yaml}
  alignments: {$ref: alignments.schema.yaml}
  folds: {$ref: folds.schema.yaml}
  trees: {$ref: trees.schema.yaml}
