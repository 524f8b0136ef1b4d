site_name: dualcat
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

nav:
  - Start: index.md
  - Solving:
      - programs.md
      - cautions.md
      - constraints.md
      - inspecting.md
      - criteria.md
      - solvers.md
      - benchmarks.md
  - Transfer:
      - compare.md
      - benchmark-your-method.md
      - transfer.md
      - rasf.md
      - learning.md
  - Theory:
      - theory.md
      - claims.md
      - papers.md
  - Your models:
      - your-own-mdp.md
      - problem-files.md
      - csv-to-latex.md
      - archives.md
  - Domains:
      - gridworld.md
      - reacher.md
      - discretise.md
  - api.md

validation:
  omitted_files: warn
  anchors: warn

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
