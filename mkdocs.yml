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
  - Quick start: index.md
  - concepts.md
  - tutorial.md
  - reports.md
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
  - tested.md
  - differences.md
  - architecture.md
  - api.md
