#!/usr/bin/env bash
# What to run first on a GPU, from a checkout with the test and torch extras installed.
# Usage: experiments/accelerator.sh OUT [tests|parity|float32|bfloat16 ...]
set -uo pipefail
out=$1
shift
mkdir -p "$out"
export XLA_PYTHON_CLIENT_PREALLOCATE=false

status=0
for part in ${*:-tests parity float32 bfloat16}; do
  case $part in
    # The feature tests run at the device's default precision, against float64.
    tests) python -m pytest -q -n 4 tests/features tests/models tests/test_losses.py \
      tests/simulation/test_propagation.py ;;
    parity) python -m experiments.torch_reference.compare ;;
    *) python -m experiments.benchmarks.run --dtype "$part" ;;
  esac 2>&1 | tee "$out/$part.txt" || status=1
done
exit $status
