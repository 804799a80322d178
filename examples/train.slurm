#!/usr/bin/env bash
# Trains over as many time limits as it takes:
#
#     sbatch examples/train.slurm prepared/navtrain runs/paper --preset paper
#
# Shortly before the limit, the run is saved and the job goes back into the queue. The same command then resumes it.
#SBATCH --job-name=world4scorer
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Validating navtrain's logs takes minutes, and the run is saved only after it.
#SBATCH --signal=B:USR1@600

save_and_requeue() {
    scancel --signal=USR1 "$SLURM_JOB_ID"  # It reaches the tasks, and not this script.
    if wait "$step"; then
        exit 0  # The run finished just in time.
    fi
    scontrol requeue "$SLURM_JOB_ID"
    exit 0
}
trap save_and_requeue USR1

# In the background, since bash runs a trap only between commands or in `wait`.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit w4s train "$@" &
step=$!
wait "$step"
