usage:
  mandatory-flags:
    desc: Install the package first, with `pip install .` in the workflow's folder.
    flags: ""
  software-stack-deployment:
    conda: true
    apptainer: false
    apptainer+conda: false
  report: false
