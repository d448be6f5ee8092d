site_name: mtjax
site_description: Differentiable tensor regression in JAX
strict: true
exclude_docs: "*.py"
theme:
  name: material
  font: false
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/_examples.py]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            inherited_members: true
            heading_level: 3
            docstring_options:
              warnings: false
nav:
  - index.md
  - M-tensor regression: [mtensor.md, surrogates.md, dynamics.md]
  - Tensor regression: [gmlm.md, inference.md, imaging.md]
  - In use: [jax.md, scale.md, tools.md, migrating.md, troubleshooting.md]
  - benchmarks.md
  - api.md
  - contributing.md
