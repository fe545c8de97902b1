# Name your site's partitions here, and uncomment `slurm-partition-config` in config.yaml.
# Jobs that ask for a GPU then go to a partition that has one.
partitions:
  cpu:
    max_runtime: 2880
    max_mem_mb: 250000
    max_cpus_per_task: 64
  gpu:
    max_runtime: 2880
    max_mem_mb: 250000
    max_cpus_per_task: 32
    max_gpu: 4
