site_name: jaxbn
site_description: Discrete Bayesian-network classifiers with an interval on every prediction
site_dir: build/site
use_directory_urls: false  # so that the pages also open from the disk
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/mathml.py]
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
  - First steps:
      - first-model.md
  - How-to:
      - classifier.md
      - contrasts.md
      - deploy.md
      - sql.md
      - drift.md
      - functions.md
      - queries.md
      - graphs.md
      - simulation.md
      - incomplete-data.md
      - tuning.md
      - bayes.md
      - compare-intervals.md
      - scale.md
      - contributing.md
  - Explanation:
      - model.md
      - reasons.md
      - intervals.md
      - which-interval.md
      - accuracy.md
      - coverage.md
      - performance.md
      - architecture.md
  - Reference:
      - settings.md
      - columns.md
      - rows.md
      - results.md
      - validation.md
      - report.md
      - interval-methods.md
      - cli.md
      - files.md
      - methods.md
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
