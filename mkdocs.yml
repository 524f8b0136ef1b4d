# Zensical builds the manual from this file: `zensical serve`.
site_name: dualcat
theme:
  font: false
  features: [navigation.sections, content.code.copy]

nav:
  - Start: index.md
  - Guides:
      - guides/benchmark-your-method.md
      - guides/cautions.md
      - guides/bounds.md
      - guides/compare.md
      - guides/constraints.md
      - guides/criteria.md
      - guides/your-own-model.md
      - guides/continuous-systems.md
      - guides/inspect.md
      - guides/transfer.md
  - Reference:
      - reference/api.md
      - reference/archives.md
      - reference/problem-files.md
      - reference/programs.md
      - reference/solvers.md
      - reference/tables.md
  - Findings:
      - findings/gridworlds.md
      - findings/four-room.md
      - findings/papers.md
      - findings/rasf.md
      - findings/reacher.md
      - findings/theorem.md
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/discounted.md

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
