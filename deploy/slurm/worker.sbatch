#!/bin/sh
# Eight workers for two hours. The job inherits the variables of the shell that submits it, and its PATH.
#SBATCH --job-name=wheelfarm
#SBATCH --array=1-8
#SBATCH --cpus-per-task=8
#SBATCH --mem=56G
#SBATCH --time=2:00:00
# Shortly before the time is up, SIGTERM goes to the worker alone, which then hands its tasks back.
#SBATCH --signal=B:TERM@120
set -eu

# Without these, a worker would use a store in the home folder, and look for Temporal on its own node.
: "${WHEELFARM_STORE:?Export it before you submit the job.}"
: "${WHEELFARM_TEMPORAL:?Export it before you submit the job.}"

# On the node's own disk, since a toolchain has tens of thousands of files.
export XDG_CACHE_HOME="${TMPDIR:-/tmp}/wheelfarm-$SLURM_JOB_USER"
export WHEELFARM_SANDBOX=required
exec wheelfarm worker --name "slurm-$SLURM_JOB_ID" "$@"
