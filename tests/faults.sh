#!/usr/bin/env bash
# The long run of the fault suite: 1,000,000 messages and 200 faults, over three versions of RabbitMQ.
#
#   tests/faults.sh [SEED]
#
# BACKSTOP_BIN names a binary to use in place of a new release build.
set -euo pipefail

cd "$(dirname "$0")/.."
seed=${1:-1}

if [[ -z ${BACKSTOP_BIN:-} ]]; then
    cargo build --locked --release
    BACKSTOP_BIN=${CARGO_TARGET_DIR:-$PWD/target}/release/backstop
fi
export BACKSTOP_BIN
cargo test --locked --test it --no-run

# run VERSION SEED TEST FAULTS: 5,000 messages for each fault.
run() {
    RABBITMQ_VERSION=$1 FAULT_SEED=$2 FAULT_COUNT=$4 FAULT_MESSAGES=$(($4 * 5000)) \
        cargo test --quiet --locked --test it -- --exact "faults::$3" --nocapture 2>&1 | sed -u "s/^/$1: /"
}

# version VERSION SEED FAULTS: one node with FAULTS faults, then three nodes with a quarter as many.
version() {
    run "$1" "$2" one_node_loses_nothing "$3"
    run "$1" $(($2 + 1)) three_nodes_lose_nothing $(($3 / 4))
}

# Much of a run is waiting for a fault's symptom, so the versions run side by side.
version 4.2 "$seed" 64 &
runs=($!)
version 3.13 $((seed + 2)) 48 &
runs+=($!)
version 3.10 $((seed + 4)) 48 &
runs+=($!)

status=0
for pid in "${runs[@]}"; do wait "$pid" || status=1; done
exit $status
