# snakemake --profile cluster
# Each rule asks for its own threads, memory, time and GPU. docs/cluster.md has the lines that a site changes.
executor: slurm
jobs: 100
latency-wait: 60
retries: 2
rerun-incomplete: true
keep-going: true
show-failed-logs: true
slurm-init-seconds-before-status-checks: 10
# default-resources:
#   slurm_account: my_account
#   gpu_model: a100
#   gpu: 0
# slurm-partition-config: cluster/partitions.yaml
# slurm-status-command: squeue
