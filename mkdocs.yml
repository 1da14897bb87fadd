site_name: jaxsvm
strict: true
nav:
  - index.md
  - tuning.md
  - evaluation.md
  - solver.md
  - estimators.md
  - cli.md
  - files.md
  - plots.md
  - devices.md
  - cache.md
  - benchmarks.md
  - api.md
  - development.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
