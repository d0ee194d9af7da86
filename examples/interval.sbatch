#!/bin/sh
# SPDX-License-Identifier: LGPL-2.1-or-later
#SBATCH --job-name=interval
#SBATCH --output=interval-%a.log
#
# Simulates the caches for one interval of a series in each task of an array, with cpstore alone:
#
#     sbatch --array=1-100 interval.sbatch build
#     sbatch --array=1-100 interval.sbatch build --exact     # replay, and compare each end
#
# The tasks may start while the producer still runs. Task N leaves its results in build@N.cache.
set -eu
id=${1:?give the name of a series}@$SLURM_ARRAY_TASK_ID
shift

# A task that fails or is preempted leaves no results that could be taken for whole ones.
cpstore restore --wait "$id" --until next "$@" -- -plugin libcache.so -d plugin -D "$id.partial"
mv "$id.partial" "$id.cache"
