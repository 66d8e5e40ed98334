#!/usr/bin/env bash
# Trains on every host of a Cloud TPU pod. NOT RUN ON A TPU YET.
# Any one host needs the data on a disk. The images' own Python is too old, so each host needs an
# environment with acoustic-jax and jax[tpu]; PYTHON is its interpreter, from the home folder.
# Usage: launch/tpu_pod.sh TPU ZONE gs://BUCKET/cache --config NAME --workdir gs://BUCKET/run ...
set -euo pipefail
tpu=$1 zone=$2 cache=$3
shift 3

command=$(printf '%q ' env "ACOUSTIC_JAX_CACHE=$cache" "${PYTHON:-acoustic-jax/.venv/bin/python}" \
  -m acoustic_jax train --distributed "$@")
gcloud compute tpus tpu-vm ssh "$tpu" --zone "$zone" --worker=all --command "$command"
