#!/bin/bash
# SPDX-License-Identifier: LGPL-2.1-or-later
#
# Runs an MPI job in guests, one for each task, and resumes it whenever it is requeued.
#
#     sbatch mpi.sbatch IMAGE [QEMU-ARGS]
#
# IMAGE boots, joins the job and powers off when that is done. A guest's rank is the last two
# bytes of its MAC address. QEMU-ARGS are for the first boot: a checkpoint knows its machine.
#
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300

set -u
export GROUP=${GROUP:-mpi$SLURM_JOB_ID}
export NETDEV=${NETDEV:-socket,mcast=239.77.0.1:$((20000 + SLURM_JOB_ID % 10000))}
interval=${INTERVAL:-600} # seconds between cuts: the most that a kill without warning loses
mapfile -t members < <(seq --format="$GROUP-%g" 0 $((SLURM_NTASKS - 1)))

# One task: a guest from the group $RESUME, or else a fresh one.
# shellcheck disable=SC2317 # srun calls it
guest() {
    local series=$GROUP-$SLURM_PROCID image=$1 mac
    local wiring=(-display none -netdev "$NETDEV,id=lan" -serial chardev:log
        -chardev "file,id=log,path=$series.log,append=on")
    shift
    if [[ $RESUME ]]; then
        exec cpstore restore "$RESUME" --member "$series" --series "$series" -- "${wiring[@]}"
    fi
    printf -v mac 52:54:00:00:%02x:%02x $((SLURM_PROCID / 256)) $((SLURM_PROCID % 256))
    # A run that was killed before its first cut may have begun the series.
    exec "${SBCKPT_QEMU:-qemu-system-x86_64}" "${wiring[@]}" \
        -device "virtio-net-pci,netdev=lan,mac=$mac" -drive "driver=sbckpt,image=$image,if=virtio" \
        -object "sbckpt,id=ck,series=$series,append=on" "$@"
}
export -f guest

has_finished() {
    for series in "${members[@]}"; do
        cpstore info "$series@latest" --json 2>/dev/null | grep -q '"final": true' || return
    done
}

group_commit() {
    cpstore commit "${members[@]}" --group "$GROUP" "$@" || return
    # The group first, since it keeps its members. "cpstore gc" frees the space.
    for series in "$GROUP" "${members[@]}"; do
        cpstore prune "$series" --keep-last 2 &>/dev/null || echo "cannot prune $series"
    done
}

if has_finished; then
    echo "$GROUP has finished"
    exit
fi
# 3: there is nothing to resume. A store that cannot be reached is not that.
RESUME=$(cpstore resolve "$GROUP@latest") || (($? == 3)) || exit
export RESUME
echo "starting from ${RESUME:-$1}"

must_leave=
trap must_leave=yes USR1
srun --kill-on-bad-exit bash -c 'guest "$@"' guest "$@" &
guests=$!

due=$((SECONDS + interval))
while kill -0 "$guests" 2>/dev/null; do
    if [[ $must_leave ]]; then
        group_commit --stop
        exec scontrol requeue "$SLURM_JOB_ID"
    elif ((SECONDS >= due)); then
        group_commit
        due=$((SECONDS + interval))
    fi
    sleep 1
done
has_finished
