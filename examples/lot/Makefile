# Inspect every photo in scans/ against wafer.gds, and write the page of the lot.
# Only what has changed is done again. With `make -j4`, also pass OPTIONS="--threads 2" to share the cores.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DELETE_ON_ERROR:

LOT ?= $(notdir $(CURDIR))
OPTIONS ?=
WAFERS := $(sort $(basename $(notdir $(wildcard scans/*.tif))))
RESULTS := $(addprefix results/,$(WAFERS))

# A wafer's slot is the number that ends its name, as in W07.tif. Unless every name ends in
# a different number from 1 to 25, the slots follow the order of the names instead.
get_slot = $(shell printf '%s\n' $(WAFERS) | awk -v wafer='$1' ' \
	{ number = $$0; sub(/^.*[^0-9]/, "", number); number += 0 } \
	number < 1 || number > 25 || seen[number]++ { is_unnumbered = 1 } \
	$$0 "" == wafer "" { slot = number; position = NR } \
	END { print is_unnumbered ? position : slot }')

# The tables are prerequisites, so that an edit to one reaches the page of the lot.
lot.html: $(RESULTS:=/summary.json) $(wildcard $(RESULTS:=/defects.csv) $(RESULTS:=/dies.csv))
	wafertool report $(RESULTS) -o $@

results/%/summary.json: scans/%.tif wafer.gds
	wafertool inspect wafer.gds $< -o $(@D) --lot "$(LOT)" --slot $(call get_slot,$*) $(OPTIONS)
