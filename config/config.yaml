# The example: 12 families of 8, sequenced and then grown in two environments.
# config/README.md lists every key. A section that is left out does not run.
seed: 1
device: auto

reads:
  reference: resources/genome.fa
  samples: resources/samples.tsv

genotypes: # with no `path`, the calls from `reads`
  min_maf: 0.05
  components: 4
  kinship: true

phenotypes:
  path: resources/traits.tsv
  id: sample

models:
  heritability:
    traits: [yield]
    formula: "1 + environment + (1|genomic)"

scans:
  main:
    traits: [yield]
    covariates: [environment]
    tests: [gwas, gxe, epistasis]
    environment: environment
    report_p: 1.0e-3

trees:
  cohort:
    alignment: genotypes
    generations: 50000 # a quick look; leave it out to run until converged
