#!/usr/bin/env bash
# What to run first on a GPU, from a checkout with the test and torch extras installed.
# Usage: experiments/accelerator.sh OUT [tests|parity|float32|bfloat16|counter ...]
set -uo pipefail
out=$1
shift
mkdir -p "$out"
export XLA_PYTHON_CLIENT_PREALLOCATE=false

status=0
for part in ${*:-tests parity float32 bfloat16}; do
  case $part in
    # The feature tests run at the device's default precision, against float64.
    tests) python -m pytest -q -n 4 tests/features tests/models tests/kernels tests/test_losses.py \
      tests/simulation/test_propagation.py tests/simulation/test_expectation.py ;;
    parity) python -m experiments.torch_reference.compare ;;
    counter) python -m experiments.benchmarks.streets &&
      python -m acoustic_jax train --config counting_general --workdir "$out/general" ;;
    *) python -m experiments.benchmarks.run --dtype "$part" ;;
  esac 2>&1 | tee "$out/$part.txt" || status=1
done
exit $status
