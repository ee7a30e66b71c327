#!/usr/bin/env bash
# From a folder of camera footage to a label for each of its clips.
#   examples/footage.sh FOOTAGE LABELLED [KEY=VALUE ...]
# LABELLED has a folder with a few videos or images for each class.
set -euo pipefail
footage=$1 labelled=$2
shift 2

# The labels take no part in the training. They give the verdict, and choose the model to keep.
aso-ray run video "data.path=$footage" "data.probe_path=$labelled" "$@" --out runs/footage
aso-ray classify runs/footage "$labelled" "$footage" --out labels.csv
# Varied moments, to find the classes that the examples lack.
aso-ray select runs/footage "$footage" --out varied.csv
aso-ray export runs/footage --out backbone.pt
aso-ray embed runs/footage "$footage" --out embeddings.parquet
