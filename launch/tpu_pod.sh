#!/usr/bin/env bash
# Trains on every host of a Cloud TPU pod. NOT RUN ON A TPU YET.
# Each host needs acoustic-jax and jax[tpu] installed, and the first needs the data on a disk.
# Usage: launch/tpu_pod.sh TPU ZONE gs://BUCKET/cache --config NAME --workdir gs://BUCKET/run ...
set -euo pipefail
tpu=$1 zone=$2 cache=$3
shift 3

command=$(printf '%q ' env "ACOUSTIC_JAX_CACHE=$cache" python3 -m acoustic_jax train --distributed "$@")
gcloud compute tpus tpu-vm ssh "$tpu" --zone "$zone" --worker=all --command "$command"
