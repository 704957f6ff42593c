site_name: gapless
site_description: GPU compression that never stalls the CUDA stream
site_dir: build/site
use_directory_urls: false # so that the site also opens from a folder, with no server

nav:
  - Home: index.md # README.md, which hooks/repository_links.py publishes
  - Installing: install.md
  - New in 0.2: new-in-0.2.md
  - Concepts: concepts.md
  - Tutorials:
      - tutorials/serve-a-model.md
      - tutorials/checkpoint-a-solver.md
      - tutorials/archive-a-netcdf-file.md
  - Guides:
      - Interfaces:
          - python.md
          - cpp.md
          - c-and-fortran.md
          - command-line.md
          - migrating.md
      - Compressing and moving:
          - lossless.md
          - Error bounds: bounds.md
          - store.md
          - copies.md
          - tracing.md
      - Models:
          - torch.md
          - transformers.md
          - diffusers.md
          - quantized.md
          - fsdp.md
          - linear.md
      - Solvers:
          - Seismic inversion: inversion.md
          - jax.md
          - devito.md
          - mpi.md
      - Data:
          - hdf5.md
          - segy.md
          - zarr.md
          - dask.md
  - API reference:
      - Python: api/python.md
      - Python integrations: api/integrations.md
      - C++: api/cpp.md
      - C: api/c.md
      - Fortran: api/fortran.md
  - contract.md
  - environment.md
  - support.md
  - performance.md
  - Format:
      - Frames and files: format.md
      - Lorenzo and cosine: format-bounded.md
      - Wavelet: format-wavelet.md
      - Values under a bound: format-values.md
      - Matrices: format-matrix.md
      - Lossless fields and changes: format-fields.md
      - HDF5: format-hdf5.md
  - architecture.md
  - Contributing: source/CONTRIBUTING.md

exclude_docs: |
  /hooks/
  /requirements.txt
not_in_nav: /source/
watch: [README.md, CONTRIBUTING.md, include, python/gapless]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks:
  - docs/hooks/header_reference.py
  - docs/hooks/repository_links.py
  - docs/hooks/reference_coverage.py

theme:
  name: material
  font: false # The site loads nothing from other hosts.
  features: [content.code.copy, navigation.footer, search.highlight, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: black, accent: blue }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: black, accent: blue }
extra_css: [site.css]

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.snippets: { base_path: !relative $config_dir, check_paths: true }
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # as GitHub's

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            allow_inspection: false # The source is only read, so nothing has to be compiled.
            docstring_section_style: list
            filters:
              - "!^_[^_]"
              - "!^__(module|slots)__$"
              # Only Dask, Transformers and Diffusers use these.
              - "!^(fast|slow|cumulative_metrics)$"
              - "!^(get_loading_attributes|is_converted|quant_method|to_diff_dict)$"
            heading_level: 3
            inherited_members: true
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
