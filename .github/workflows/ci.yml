# Hosted runners have no GPU, simulator or reference data, so the tests that need them are skipped
# here. .ci/run and .ci/extended run the same scripts with them.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    container: nvidia/cuda:13.0.0-devel-ubuntu24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        script:
          - scripts/test strict
          - scripts/test sanitize
          - scripts/test threads
          - scripts/docs build/site
          - scripts/check_portability
          - scripts/check_packages
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends bzip2 ca-certificates curl git unzip zip
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: git config --global --add safe.directory '*'
      - run: ${{ matrix.script }}

  lint:
    runs-on: ubuntu-24.04
    container: debian:bookworm # it has clang-tidy 22
    timeout-minutes: 60
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends bzip2 ca-certificates curl git
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: |
          git config --global --add safe.directory '*'
          micromamba create --yes --prefix /opt/cuda --channel conda-forge cuda-version=13.0 \
            cuda-nvcc-tools cuda-nvcc-impl cuda-cudart-dev cuda-cccl libcurand-dev
          CUDA_PATH=/opt/cuda/targets/x86_64-linux scripts/lint
