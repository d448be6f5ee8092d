PYTHON ?= python3
DATA ?=

# Each target has an environment of its own under .venv, built on first use.
.PHONY: demo test lint bench clean
.PRECIOUS: .venv/%/ready

demo: .venv/demo/ready
	.venv/demo/bin/python -m mtjax.demo

test: .venv/test/ready
	.venv/test/bin/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: .venv/lint/ready
	.venv/lint/bin/ruff check .
	.venv/lint/bin/ruff format --check .
	.venv/lint/bin/pyright --pythonpath .venv/lint/bin/python

bench: .venv/bench/ready
	for script in benchmarks/[a-z]*.py; do \
		.venv/bench/bin/python $$script $(if $(DATA),--data $(DATA)) || exit 1; \
	done

.venv/%/ready: pyproject.toml
	$(PYTHON) -m venv .venv/$*
	.venv/$*/bin/python -m pip install -q -e ".$(if $(filter demo,$*),,[$*])"
	touch $@

clean:
	rm -rf .venv
