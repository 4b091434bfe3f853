site_name: connectra
site_description: Group studies of brain connectivity
theme: readthedocs
strict: true

validation:
  omitted_files: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            extensions: [docs/option_signatures.py]
            inherited_members: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false

exclude_docs: |
  *.py
  __pycache__

nav:
  - index.md
  - walkthrough.md
  - Input:
      - inputs.md
      - formats.md
      - tables.md
      - atlases.md
      - cohorts.md
      - formulas.md
      - extraction.md
  - Output:
      - outputs.md
      - report.md
  - Regression:
      - regression.md
      - hypotheses.md
      - repeated_measures.md
      - graph_measures.md
      - interpretation.md
      - significance.md
      - simulation.md
  - Prediction:
      - classification.md
      - decoding.md
      - braingnn.md
  - Python:
      - api.md
      - reference.md
  - cluster.md
  - benchmarks.md
  - architecture.md
