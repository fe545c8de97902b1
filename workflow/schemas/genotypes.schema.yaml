type: object
additionalProperties: false
properties:
  path:
    type: array
    items: {type: string}
    minItems: 1
    description: 'A .bed, .pgen, .bgen, VCF, BCF or table; a list of them; or a pattern with {chromosome} or *.'
  sample_file: {type: string, x-file: true, description: 'A .sample, .psam or .fam for all the files.'}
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
  min_hwe_p: {type: number, minimum: 0, maximum: 1, default: 0, description: 'A p-value, such as 1e-10; 0 for no filter.'}
  pca_max_r2: {type: number, exclusiveMinimum: 0, maximum: 1, description: 'Prune the markers of the PCA to this r2, such as 0.2.'}
  sex: {type: string, description: A column of the phenotypes.}
  autosomes: {type: integer, minimum: 1, description: 'How many the species has, such as 22.'}
  inheritance:
    type: object
    additionalProperties: {enum: [autosome, x, y, z, w, mt]}
    description: 'Chromosomes and their kinds, such as {NC_000023.11: x}.'
  remove_sex_mismatches: {type: boolean, default: false}
  remove_duplicates: {type: boolean, default: false}
