name: Ask for a combination
description: A wheel that the index lacks.
title: "Combination: "
labels: [combination]
body:
  - type: markdown
    attributes:
      value: A combination is often one line in a recipe, and the index's picker shows that line. A pull request is the quickest way.
  - type: input
    id: package
    attributes:
      label: Package and version
      placeholder: flash-attn 2.8.3
    validations:
      required: true
  - type: input
    id: torch
    attributes:
      label: torch, with its CUDA or ROCm
      description: What `python -c "import torch; print(torch.__version__, torch.version.cuda, torch.version.hip)"` prints.
    validations:
      required: true
  - type: input
    id: python
    attributes:
      label: Python
      placeholder: "3.12, or 3.14t if it is free-threaded"
    validations:
      required: true
  - type: input
    id: gpu
    attributes:
      label: GPU, and the processor if it is Arm
      placeholder: RTX 4090
    validations:
      required: true
  - type: textarea
    id: facts
    attributes:
      label: Output of `wheelfarm doctor --json`
      description: It lists your installed packages, so leave out what is private.
      render: json
