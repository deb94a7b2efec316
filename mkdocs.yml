# `make docs` builds this site into build/site. It loads nothing from other hosts.
site_name: chunkwise
site_description: Turn labelled data into a validated, registered classifier
site_dir: build/site
use_directory_urls: false # The pages then open from the disk too.
exclude_docs: |
  hooks.py
  __pycache__/
hooks: [docs/hooks.py]

theme:
  name: material
  font: false # The default fonts come from Google.
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/linked]
          options:
            docstring_section_style: list
            heading_level: 3
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Get started:
      - index.md
      - install.md
      - how-it-works.md
  - Tutorials:
      - tutorial.md
      - tutorial-feedback.md
      - table-tutorial.md
      - python.md
      - what-to-label.md
      - kubernetes.md
  - How-to:
      - Bring your data:
          - data.md
          - databases.md
          - labelling-tools.md
          - wrong-labels.md
          - label-map.md
      - Train:
          - encoders.md
          - unlabelled.md
          - rare-labels.md
          - labels.md
          - nested-labels.md
          - out-of-scope.md
          - tables.md
          - networks.md
      - Use a model:
          - scoring.md
          - evaluating.md
          - explanations.md
          - serving.md
          - feedback.md
          - drift.md
      - Keep it running:
          - unattended.md
          - cluster.md
          - mlflow.md
          - access.md
          - backups.md
          - erasing.md
  - Concepts:
      - split.md
      - gate.md
      - model.md
      - table-models.md
      - averaging.md
      - faults.md
      - glossary.md
  - Reference:
      - commands.md
      - api.md
      - interface.md
      - formats.md
      - checks.md
      - storage.md
      - benchmarks.md
      - soak.md
      - changelog.md
      - Contributing: development.md
