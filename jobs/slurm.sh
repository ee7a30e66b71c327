#!/usr/bin/env bash
# It has run on one node without GPUs, under Slurm 22.05. Several nodes are untested.
#
#   sbatch jobs/slurm.sh video data.path=/data/footage --out /shared/runs/footage
#
# It starts a Ray node on each node of the allocation, with the allocation's cores and GPUs only,
# and hands its arguments to `aso-ray run --resume`. A requeued job goes on from its checkpoint.
#SBATCH --job-name=aso-ray
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=2
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@180
set -euo pipefail

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
# Other jobs may share these nodes, so the port and the folder are this job's own.
port=$((20000 + SLURM_JOB_ID % 10000))
scratch=/tmp/aso-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off

steps=()
start_node() {
    srun --nodes=1 --ntasks=1 --nodelist="$1" --cpus-per-task="$SLURM_CPUS_PER_TASK" --overlap \
        ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" \
        --object-store-memory=1073741824 --dashboard-agent-listen-port=0 \
        --min-worker-port=0 --max-worker-port=0 "${@:2}" &
    steps+=($!)
}
# Never `ray stop`: it would end this user's other jobs on the node.
trap 'kill "${steps[@]}" 2>/dev/null || true' EXIT

start_node "${nodes[0]}" --head --port="$port" --temp-dir="$scratch" --include-dashboard=false \
    --ray-client-server-port=$((port + 10000))
address=${nodes[0]}:$port
for node in "${nodes[@]:1}"; do
    start_node "$node" --address="$address"
done

# `cluster.actors: auto` counts the nodes that have joined, so wait for them all.
timeout 300 bash -c 'until python -c "
import ray, sys
ray.init(sys.argv[1], logging_level=40)
sys.exit(sum(node[\"Alive\"] for node in ray.nodes()) < int(sys.argv[2]))
" "$0" "$1"; do sleep 3; done' "$address" "${#nodes[@]}"

aso-ray run "$@" "cluster.address=$address" --resume &
driver=$!
# Near the time limit: save, then queue again. Slurm itself requeues a pre-empted job.
trap 'kill -TERM $driver; wait $driver || scontrol requeue "$SLURM_JOB_ID"; exit' USR1
trap 'kill -TERM $driver; wait $driver; exit' TERM
wait $driver
