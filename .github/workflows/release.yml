# Builds the wheels of a tag, and keeps them as artifacts. It publishes nothing.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {runner: ubuntu-24.04, processor: x86_64, cuda: x86_64}
          - {runner: ubuntu-24.04-arm, processor: aarch64, cuda: sbsa}
    runs-on: ${{ matrix.runner }}
    container: quay.io/pypa/manylinux_2_28_${{ matrix.processor }}
    timeout-minutes: 120
    env:
      PYTHON: /opt/python/cp312-cp312/bin/python
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - name: Install CUDA 12.9, whose programs run on more drivers than those of 13
        run: |
          dnf config-manager --add-repo https://developer.download.nvidia.com/compute/cuda/repos/rhel8/${{ matrix.cuda }}/cuda-rhel8.repo
          dnf install --assumeyes cuda-nvcc-12-9 cuda-cudart-devel-12-9 cuda-cccl-12-9
      - run: |
          git config --global --add safe.directory '*'
          PATH=/usr/local/cuda-12.9/bin:$PATH SKBUILD_CMAKE_DEFINE=SPVOX_REQUIRE_CUDA=ON scripts/build_wheel
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.processor }}
          path: dist/*.whl

  cpu:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    env:
      PYTHON: python
      MACOSX_DEPLOYMENT_TARGET: "14.0"
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Choose clang-cl, since MSVC gets only scalar kernels
        if: runner.os == 'Windows'
        shell: bash
        run: echo "CMAKE_GENERATOR_TOOLSET=ClangCL" >>"$GITHUB_ENV"
      - run: scripts/build_wheel
        shell: bash
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/*.whl
