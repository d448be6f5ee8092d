PYTHON ?= python3
DATA ?=
ONLY ?=
# The newest JAX needs a newer Python than the lowest does.
LOWEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.13
PYTEST = -m pytest -q -n auto --maxprocesses 4 --dist loadfile

# Each target has an environment of its own under .venv, built on first use.
.PHONY: demo test test-versions test-lowest test-newest lint docs notebooks bench clean
.PRECIOUS: .venv/%/ready

demo: .venv/demo/ready
	.venv/demo/bin/python -m mtjax.demo

test: .venv/test/ready
	.venv/test/bin/python $(PYTEST)

test-versions: test-lowest test-newest

# Each lower bound in pyproject.toml becomes an exact version.
test-lowest:
	$(LOWEST_PYTHON) -m venv --clear .venv/lowest
	grep -oE '[a-z-]+>=[0-9][0-9.]*' pyproject.toml | sed 's/>=/==/' > .venv/lowest/bounds.txt
	.venv/lowest/bin/python -m pip install -q -c .venv/lowest/bounds.txt -e ".[test]"
	.venv/lowest/bin/python $(PYTEST)

test-newest:
	$(NEWEST_PYTHON) -m venv --clear .venv/newest
	.venv/newest/bin/python -m pip install -q -e ".[test]"
	.venv/newest/bin/python $(PYTEST)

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
