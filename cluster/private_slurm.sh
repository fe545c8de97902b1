#!/usr/bin/env bash
# Runs a command beside a private one-node Slurm cluster, to try the profile where there is no cluster:
#
#     bash cluster/private_slurm.sh snakemake --profile cluster --slurm-status-command squeue
#
# Needs root and Debian's slurmctld, slurmd, slurm-client, munge and iproute2. The cluster has its own folder, key,
# processes and loopback-only network. So it cannot meet a real one, and the kernel ends all of it with the command.
set -euo pipefail
export PATH=$PATH:/usr/sbin

fail() {
    echo "private_slurm.sh: $1" >&2
    exit 69 # EX_UNAVAILABLE
}

if [ "${1-}" != --inside ] || [ $$ != 1 ]; then
    [ $# -gt 0 ] || fail "name a command, such as sinfo"
    for program in slurmctld slurmd sbatch munged ip unshare setpriv; do
        command -v $program >/dev/null ||
            fail "there is no $program. Run: apt-get install slurmctld slurmd slurm-client munge iproute2"
    done
    apart=(unshare --net --uts --pid --mount-proc --kill-child)
    "${apart[@]}" true || fail "cannot make namespaces. Run it as root, and in a container as a privileged one."
    exec setpriv --pdeathsig KILL "${apart[@]}" bash "$0" --inside "$@"
fi
shift

# An empty folder that only this namespace sees, in the usual place, as Snakemake hides SLURM_CONF from srun.
home=/etc/slurm
mount -t tmpfs -o mode=755 private-slurm $home
mkdir $home/state $home/spool
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # with 127.0.0.1 alone, the C library resolves no address for Slurm

for card in 0 1; do
    mknod $home/gpu$card c 1 3 # a stand-in, which is /dev/null
done
echo "Name=gpu Type=standin File=$home/gpu[0-1]" >$home/gres.conf

# The node claims the cores of a real one, so that it takes every rule's request.
unset "${!SLURM_@}" "${!SBATCH_@}"
cat >$home/slurm.conf <<END
ClusterName=private
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket=$home/munge.socket
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
JobAcctGatherType=jobacct_gather/linux
JobAcctGatherFrequency=task=1
JobAcctGatherParams=OverMemoryKill
MailProg=/bin/true
MessageTimeout=60
MinJobAge=86400
GresTypes=gpu
NodeName=localhost NodeAddr=127.0.0.1 CPUs=64 Gres=gpu:standin:2 RealMemory=$(awk '/MemTotal/ {print int($2 / 1024)}' /proc/meminfo)
PartitionName=cpu Nodes=localhost Default=YES
PartitionName=gpu Nodes=localhost
END

mungekey --create --keyfile $home/munge.key
munged --key-file $home/munge.key --socket $home/munge.socket --pid-file $home/munged.pid \
    --seed-file $home/munged.seed --log-file $home/munged.log
slurmctld -L $home/slurmctld.log
slurmd -L $home/slurmd.log
until [ "$(sinfo --noheader --partition cpu --format %t)" = idle ]; do
    [ $SECONDS -lt 60 ] || fail "the node did not come up: $(tail -n 20 $home/*.log)"
    sleep 0.2
done

"$@"
exit # as the first process of its namespace, this shell takes the rest with it
