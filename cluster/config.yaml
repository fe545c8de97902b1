# snakemake --profile cluster
# Each rule asks for its own threads, memory, time and GPU. docs/cluster.md has the lines that a site changes.
executor: slurm
jobs: 100
latency-wait: 60
retries: 2
rerun-incomplete: true
keep-going: true
# default-resources:
#   slurm_account: my_account
#   slurm_partition: my_partition
# slurm-partition-config: cluster/partitions.yaml
# slurm-status-command: squeue
