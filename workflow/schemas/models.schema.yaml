type: object
propertyNames:
  pattern: ^\w[\w.-]*$
  maxLength: 100
  description: A model's name becomes a folder, so use letters, digits, _, . and - only.
additionalProperties:
  type: object
  additionalProperties: false
  required: [traits, formula]
  properties:
    traits:
      type: array
      items: {type: string, description: Put a column name that looks like a number in quotes.}
      minItems: 1
      uniqueItems: true
      description: The columns to fit, each on its own.
    formula:
      type: string
      minLength: 1
      description: The right side of the model, in quotes, such as "0 + env + (1|gen)".
    method: {enum: [reml], default: reml}
    subset: {type: string, description: 'A condition that records must meet, such as "lact == 1".'}
