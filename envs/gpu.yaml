# warploci itself is pure Python and comes from the environment that runs Snakemake.
channels:
  - conda-forge
dependencies:
  - python =3.12
  - biopython >=1.84
  - filelock >=3.16
  - formulaic >=1.1
  - matplotlib-base >=3.9
  - numba >=0.63
  - numpy >=2.1
  - pandas >=2.2
  - platformdirs >=4
  - psutil >=6
  - pyarrow >=18
  - scipy >=1.14
  - threadpoolctl >=3.5
  - pip
  - pip:
      - bgen>=1.10
      - cyvcf2>=0.31
      - pgenlib>=0.95
      - dendropy>=5
      - isal>=1.7
      - minibwa>=0.1.7
      - pysam>=0.24
      - viennarna>=2.7
      - xopen>=2
      - cupy-cuda12x[ctk]>=14
