site_name: wamprobe-gym
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            filters: ["!^_"]
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
nav:
  - Quick start: index.md
  - environments.md
  - families.md
  - snapshots.md
  - goals.md
  - models.md
  - metrics.md
  - findings.md
  - latents.md
  - closed-loop.md
  - diagnosis.md
  - validity.md
  - papers.md
  - libero.md
  - commands.md
  - formats.md
  - scaling.md
  - remote.md
  - adapters.md
  - scorecard.md
  - examples.md
  - performance.md
  - differences.md
  - architecture.md
  - api.md
