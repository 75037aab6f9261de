PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
PREFIX ?= $(HOME)/.local

.PHONY: demo test bench install install-reference reference

demo: $(READY)
	$(BIN)/wafertool synth wafer -o demo/wafer --seed 1
	$(BIN)/wafertool inspect demo/wafer/layout.gds demo/wafer/photo.tif -o demo/result
	$(BIN)/wafertool evaluate demo/result/defects.csv demo/wafer/truth.csv

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# `make bench ONLY="sem pcb"` runs some of the benchmarks. BENCH_STRIDE=3 takes every third case of the long ones.
bench: $(READY)
	$(BIN)/python -m tests.benchmarks $(ONLY)

# The command gets an environment of its own under PREFIX. `make install-reference` installs the rest alone.
install: install-reference
	$(PYTHON) -m venv "$(PREFIX)/lib/wafertool"
	"$(PREFIX)/lib/wafertool/bin/pip" install --quiet .
	mkdir -p "$(PREFIX)/bin"
	ln -sf "$(PREFIX)/lib/wafertool/bin/wafertool" "$(PREFIX)/bin/wafertool"

install-reference:
	install -D -m 644 -t "$(PREFIX)/share/man/man1" man/*.1
	install -D -m 644 completions/wafertool.bash "$(PREFIX)/share/bash-completion/completions/wafertool"
	install -D -m 644 completions/_wafertool "$(PREFIX)/share/zsh/site-functions/_wafertool"
	install -D -m 644 completions/wafertool.fish "$(PREFIX)/share/fish/vendor_completions.d/wafertool.fish"

# Writes man/ and completions/ from the command tree.
reference: $(READY)
	$(BIN)/python -m tools.reference

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
