#!/usr/bin/env bash
# What `inspect` does, as single steps. Usage: pipeline.sh LAYOUT PHOTO
set -euo pipefail

wafertool align "$1" "$2" -o aligned.zarr | wafertool train-sim - -o model.safetensors >/dev/null
wafertool simulate aligned.zarr --model model.safetensors -o golden.zarr |
  wafertool scoremap - -o score.zarr |
  wafertool defects -
