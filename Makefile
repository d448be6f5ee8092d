PYTHON ?= python3
DATA ?=
ONLY ?=

# Each target has an environment of its own under .venv, built on first use.
.PHONY: demo test lint docs notebooks bench clean
.PRECIOUS: .venv/%/ready

demo: .venv/demo/ready
	.venv/demo/bin/python -m mtjax.demo

test: .venv/test/ready
	.venv/test/bin/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: .venv/lint/ready
	.venv/lint/bin/ruff check .
	.venv/lint/bin/ruff format --check .
	.venv/lint/bin/pyright --pythonpath .venv/lint/bin/python

docs: .venv/docs/ready
	.venv/docs/bin/mkdocs build

notebooks: .venv/notebooks/ready
	TQDM_DISABLE=1 .venv/notebooks/bin/jupyter nbconvert --execute --inplace \
		--ExecutePreprocessor.record_timing=False notebooks/*.ipynb

bench: .venv/bench/ready
	.venv/bench/bin/python benchmarks/run.py $(ONLY) $(if $(DATA),--data $(DATA))

.venv/%/ready: pyproject.toml
	$(PYTHON) -m venv .venv/$*
	.venv/$*/bin/python -m pip install -q -e ".$(if $(filter demo,$*),,[$*])"
	touch $@

clean:
	rm -rf .venv
