# Builds the wheels and the source distribution of a tagged release. cibuildwheel's settings are in
# pyproject.toml.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      # CUDA 12 runs on more drivers than CUDA 13, and 12.9 knows Blackwell.
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-root-path: ${{ runner.temp }}/micromamba
          environment-name: cuda
          create-args: cuda-version=12.9 cuda-nvcc-impl cuda-cudart-static cuda-nvtx-dev
      # cibuildwheel's container sees the runner's files under /host.
      - run: pipx run 'cibuildwheel>=3,<5' --output-dir dist
        env:
          CUDACXX: /host${{ runner.temp }}/micromamba/envs/cuda/bin/nvcc
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ runner.arch }}
          path: dist/*.whl

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz
