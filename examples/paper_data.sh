#!/usr/bin/env bash
# Fetch one of the slides' tables from its publisher, and run their protocol on it.
#   examples/paper_data.sh [--mirror URL] [--cache DIR]
set -euo pipefail

folder=$(aso-ray fetch german "$@")
aso-ray run german "data.path=$folder" --out runs/german
