#!/usr/bin/env bash
# Restore a simulated low-dose frame to look at, and measure the raw one: restoring smooths the roughness.
set -euo pipefail

wafertool synth sem -o sem --size 512 --dose 6
wafertool restore sem/frame.tif -o restored.tif
wafertool measure sem/frame.tif --psd psd.png --overlay edges.png --features lines.csv >measured.csv
