#!/usr/bin/env bash
# Judge a simulated diced wafer with no labels, and write a map for the die picker.
set -euo pipefail

wafertool synth dicing -o diced --size 1500 --pitch 200 --seed 4
wafertool attend diced/photo.tif -o streets | wafertool classify-streets - -o judged --lot L7 --wafer W01
wafertool export judged --format g85 -o W01.xml
