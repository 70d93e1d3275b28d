site_name: webnn
site_description: The W3C WebNN API for Python
strict: true
use_directory_urls: false  # so that site/index.html also opens without a server
hooks: [docs/site_hooks.py]
extra_css: [site.css]
exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the site loads nothing from other hosts
  features:
    - content.code.copy
    - navigation.footer
    - navigation.indexes
    - navigation.sections
    - navigation.tabs
    - toc.follow
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - md_in_html
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

nav:
  - Home: index.md
  - Get started:
      - start/run-a-model.md
      - start/speed-up-onnxruntime.md
      - start/build-a-graph.md
      - start/write-a-backend.md
      - examples.md
      - Coming from another tool:
          - ONNX Runtime: guides/onnxruntime.md
          - OpenCV: guides/opencv.md
          - LiteRT: guides/litert.md
          - WebNN in JavaScript: guides/javascript.md
  - User guide:
      - Run models:
          - models.md
          - devices.md
          - shapes.md
          - streams.md
          - quantization.md
          - command-line.md
      - Bring your models and programs:
          - stand-in.md
          - onnx.md
          - onnx-contrib.md
          - tflite.md
          - pytorch.md
          - opencv.md
          - scikit-learn.md
      - Build graphs:
          - graphs.md
          - extensions.md
          - host-steps.md
      - Deploy:
          - deployment.md
          - robustness.md
          - performance.md
      - Solve a problem:
          - troubleshooting.md
          - debugging.md
  - Backends:
      - platforms.md
      - cpu.md
      - opencl.md
      - openvino.md
      - onnxruntime.md
      - directml.md
      - coreml.md
      - Support by backend: support.md
  - Extend:
      - Write a plugin:
          - tutorial.md
          - backends.md
          - importers.md
          - testing.md
      - How it works:
          - architecture.md
          - compiler.md
  - Reference:
      - reference/index.md
      - For programs:
          - Contexts and graphs: reference/running.md
          - Models: reference/models.md
          - The builder: reference/builder.md
          - Operators: operators.md
          - Comparing results: reference/comparing.md
          - Errors and warnings: reference/errors.md
          - Commands: reference/commands.md
      - For authors of plugins:
          - webnn.backend: reference/backend.md
          - webnn.ops: reference/ops.md
          - webnn.importing: reference/importing.md
          - webnn.testing: reference/testing.md
      - Plugins:
          - webnn_onnx: reference/onnx.md
          - webnn_onnx.compat: reference/compat.md
          - webnn_torch: reference/torch.md
          - webnn_opencv: reference/opencv.md
          - Other plugins: reference/plugins.md
  - Changes: repository/CHANGELOG.md
