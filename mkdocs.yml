# Zensical builds the manual from this file: `zensical serve`.
site_name: dualcat
theme:
  font: false
  features: [navigation.tabs, navigation.footer, content.code.copy]

nav:
  - Start: index.md
  - Guides:
      - guides/first-ten-minutes.md
      - guides/inspect.md
      - guides/compare.md
      - guides/bounds.md
      - guides/your-own-model.md
      - guides/logged-data.md
      - guides/model-checkers.md
      - guides/continuous-systems.md
      - guides/cautions.md
      - guides/constraints.md
      - guides/criteria.md
      - guides/tail-risk.md
      - guides/wrong-models.md
      - guides/transfer.md
      - guides/benchmark-your-method.md
  - Reference:
      - reference/glossary.md
      - reference/installing.md
      - reference/models.md
      - reference/tables.md
      - reference/model-files.md
      - reference/environments.md
      - reference/archives.md
      - reference/programs.md
      - reference/cautions.md
      - reference/constraints.md
      - reference/criteria.md
      - reference/solvers.md
      - reference/transfer.md
      - reference/rasf.md
      - reference/comparisons.md
      - reference/studies.md
      - reference/claims.md
      - reference/carried-rewards.md
      - reference/problem-files.md
      - reference/domains.md
      - reference/api.md
  - Findings:
      - findings/papers.md
      - findings/theorem.md
      - findings/transfer.md
      - findings/wrong-models.md
      - findings/gridworlds.md
      - findings/rasf.md
      - findings/tail-risk.md
      - findings/four-room.md
      - findings/reacher.md
      - findings/logged-data.md
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/discounted.md
      - benchmarks/oracles.md
      - benchmarks/criteria.md
      - benchmarks/public-models.md
      - benchmarks/tail-risk.md
      - benchmarks/robust.md
      - benchmarks/transfer.md
      - benchmarks/logged-data.md
      - benchmarks/features.md
      - benchmarks/loading-models.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
            docstring_section_style: list
            merge_init_into_class: true
            filters: ["!^_"]
            docstring_options: { warnings: false }

markdown_extensions:
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.arithmatex: { generic: true }

extra_css: [style.css]

extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js
