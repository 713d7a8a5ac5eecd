#!/bin/bash
# assemble.sh TARGET_DIR: has NVIDIA's own ptxas assemble the wipe's kernels for each generation of GPU.
set -euo pipefail
kernels=$(dirname "$(readlink -f "$0")")/../lib/gpu/src/kernels.ptx
ptxas=$1/ptxas/nvidia/cuda_nvcc/bin/ptxas

if [[ ! -x $ptxas ]]; then
    echo "sguard: downloading NVIDIA's ptxas from PyPI into $1/ptxas"
    python3 -m pip install --quiet --no-deps --target "$1/ptxas" nvidia-cuda-nvcc-cu12==12.9.86
fi
for generation in 60 70 75 80 86 89 90 100 120; do
    # A spill would need memory, of which the wipe leaves none.
    "$ptxas" --warning-as-error --warn-on-local-memory-usage --gpu-name "sm_$generation" --output-file /dev/null "$kernels"
    echo "ptxas: sm_$generation ... ok"
done
