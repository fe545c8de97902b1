type: object
additionalProperties: false
properties:
  path: {type: string, x-file: true, description: 'A .bed, VCF, BCF or table. Without it, the calls from `reads`.'}
  map: {type: string, x-file: true, description: The chromosomes and positions of a table's markers.}
  coding: {enum: [dosage, inbred, centered, letters]}
  min_maf: {type: number, minimum: 0, maximum: 0.5, default: 0.01, description: 'A proportion, such as 0.01.'}
  max_variant_missing: {type: number, minimum: 0, maximum: 1, default: 0.1, description: 'A proportion, such as 0.1.'}
  max_sample_missing: {type: number, minimum: 0, maximum: 1, default: 0.1, description: 'A proportion, such as 0.1.'}
  grm: {enum: [centered, scaled], default: centered}
  grm_markers: {type: string, x-file: true, description: A file that lists the markers of the relationship matrix.}
  write_grm: {type: boolean, default: false}
  components: {type: integer, minimum: 0, maximum: 100, default: 10, description: Of the PCA; 0 for none.}
  kinship: {type: boolean, default: false}
  min_kinship: {type: number, maximum: 0.5, default: 0.0442}
