site_name: jaxbn
site_description: Discrete Bayesian-network classifiers with an interval on every prediction
site_dir: build/site
use_directory_urls: false  # so that the pages also open from the disk
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/mathml.py, docs/commands.py]
extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - pymdownx.arithmatex:
      generic: true
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            filters: ["!^_"]
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - For analysts:
      - first-model.md
      - classifier.md
      - cli.md
      - columns.md
      - rows.md
      - reasons.md
      - contrasts.md
      - validation.md
      - deploy.md
      - drift.md
      - files.md
  - For researchers:
      - networks.md
      - learning.md
      - simulation.md
      - tuning.md
      - bayes.md
      - studies.md
      - scale.md
  - Methods and measurements:
      - model.md
      - intervals.md
      - methods.md
      - accuracy.md
      - coverage.md
      - performance.md
  - Reference:
      - contributing.md
      - commands.md
      - API:
          - api.md
          - api-classifier.md
          - api-evaluation.md
          - api-networks.md
          - api-graphs.md
          - api-files.md
          - api-simulation.md
          - api-planning.md
          - api-tuning.md
          - api-bayes.md
          - api-intervals.md
