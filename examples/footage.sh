#!/usr/bin/env bash
# From a folder of camera footage to a backbone and its embeddings.
#   examples/footage.sh FOOTAGE LABELLED [KEY=VALUE ...]
# LABELLED has a folder of videos or images for each class.
set -euo pipefail
footage=$1 labelled=$2
shift 2

aso-ray run video "data.path=$footage" "$@" --dry-run
aso-ray run video "data.path=$footage" "$@" --out runs/footage
aso-ray probe runs/footage "data.probe_path=$labelled"
aso-ray export runs/footage --out backbone.pt
aso-ray embed runs/footage "$footage" --out embeddings.parquet
