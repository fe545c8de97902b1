type: object
propertyNames:
  pattern: ^\w[\w.-]*$
  maxLength: 100
  description: A model's name becomes a folder, so use letters, digits, _, . and - only.
additionalProperties:
  type: object
  additionalProperties: false
  required: [traits]
  properties:
    traits:
      type: array
      items: {type: string, description: Put a column name that looks like a number in quotes.}
      minItems: 1
      uniqueItems: true
      description: The columns to fit.
    formula:
      type: string
      minLength: 1
      description: The right side of the model, in quotes, such as "0 + env + (1|gen)".
    design:
      type: object
      additionalProperties: false
      required: [model]
      properties:
        model: {type: string}
        female: &column {type: string, description: Put a column name that looks like a number in quotes.}
        male: *column
        generation: *column
        environment: &columns {type: array, items: *column}
        block: *columns
        variety: *column
        year: *column
        location: *column
        check: {type: array, items: {type: [string, integer]}}
        omit: {type: array, items: {type: string}}
    method: {enum: [reml, minque, minque01, minque1, henderson3], default: reml}
    priors: {type: object, additionalProperties: {type: number}}
    variances:
      type: object
      additionalProperties:
        type: [number, array]
        items: {type: array, items: {type: number}}
    prediction: {enum: [blup, lup, aup]}
    jackknife: *columns
    likelihood_ratios: {type: boolean}
    multivariate: {type: boolean}
    conditional:
      type: [string, object]
      additionalProperties: *columns
    residual_by: *columns
    repeats: {enum: [random, independent]}
    pedigree: {type: string, x-file: true}
    selfing: {type: boolean}
    heterogametic: {enum: [male, female]}
    maternal_covariance: {type: boolean}
    blend: {type: number, exclusiveMinimum: 0, maximum: 1}
    solver: {enum: [auto, exact, iterative]}
    subset: {type: string, description: 'A condition that records must meet, such as "lact == 1".'}
