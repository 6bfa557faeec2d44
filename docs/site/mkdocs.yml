# scripts/docs lays the pages out in build/pages, and then builds this.
site_name: spvox
docs_dir: ../../build/pages
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [../../python]
          options:
            filters: public
            show_if_no_docstring: true
            show_source: false
            merge_init_into_class: true
            show_signature_annotations: true
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
exclude_docs: /docs/site
not_in_nav: |
  /examples
  /python
  /LICENSE.md
nav:
  - README.md
  - Tutorials:
      - docs/tutorials/switch.md
      - docs/tutorials/ship.md
      - docs/tutorials/cpp.md
  - Understanding:
      - docs/how_it_works.md
      - docs/concepts.md
      - docs/glossary.md
  - In PyTorch:
      - docs/pytorch.md
      - docs/switching.md
      - docs/spconv.md
      - docs/minkowski.md
      - docs/torchsparse.md
      - docs/optimize.md
  - Shipping a model:
      - docs/onnx.md
      - docs/pipelines.md
      - docs/command.md
      - docs/int8.md
      - docs/deployment.md
  - In C++:
      - docs/install.md
      - docs/api.md
      - docs/operators.md
      - docs/functions.md
      - docs/devices.md
      - docs/training.md
      - docs/boxes.md
      - docs/files.md
      - docs/c.md
  - Reference:
      - C and C++: cpp/namespacespvox.html
      - Python: python/index.md
  - The project:
      - docs/performance.md
      - docs/race.md
      - docs/testing.md
      - docs/architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
