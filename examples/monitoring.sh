#!/usr/bin/env bash
# Watch a simulated run whose focus drifts after 20 images. Exits 3 on an alarm.
set -euo pipefail

wafertool synth cdsem -o litho --repeats 1 --defocus-nm 50 --after 20
wafertool vtl litho/matrix >matrix.csv
wafertool vtl litho/baseline >baseline.csv
wafertool vtl litho/inline | wafertool monitor - --baseline baseline.csv --matrix matrix.csv --charts charts.png >alarms.csv
