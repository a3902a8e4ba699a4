site_name: wamprobe-gym
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [tables, fenced_code]
nav:
  - Guide:
      - Quick start: index.md
      - Tutorial: tutorial.md
      - models.md
      - agents.md
      - your-env.md
      - diagnosis.md
      - mending.md
      - experiments.md
      - scaling.md
  - Reference:
      - environments.md
      - families.md
      - navigation.md
      - libero.md
      - adapters.md
      - metrics.md
      - scorecard.md
      - commands.md
      - formats.md
      - api.md
      - architecture.md
  - Evidence:
      - validity.md
      - performance.md
      - tested.md
