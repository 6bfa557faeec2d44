# Sourced by the other scripts: installs what is missing, then configures and builds.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}
# Version 14 of clang-tidy crashes on CUB, and each version of clang-format differs a little.
lint_packages=(clang-22 clang-format-22 clang-tidy-22 libclang-common-22-dev python3-venv)

# Installs those of the named Debian packages that are absent.
install_packages() {
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing ${missing[*]} with ${as_root:+sudo }apt-get"
  "${as_root[@]}" apt-get update -qq &&
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Where apt is absent or fails, CMake downloads the libraries instead.
obtain_dependencies() {
  local packages=(nlohmann-json3-dev libprotozero-dev doctest-dev libbenchmark-dev libcli11-dev libstb-dev)
  command -v cmake >/dev/null || packages+=(cmake)
  command -v make >/dev/null || packages+=(make)
  command -v "${CXX:-c++}" >/dev/null || packages+=(g++)
  if command -v apt-get >/dev/null; then
    install_packages "${packages[@]}" || echo "apt failed; CMake will download the libraries" >&2
  fi
  if ! command -v cmake >/dev/null; then
    echo "spvox needs CMake 3.24 or later and a C++20 compiler; install them and run this again" >&2
    return 1
  fi
}

obtain_sanitizers() {
  if command -v apt-get >/dev/null; then install_packages clang libclang-rt-dev; fi
}

# conda_tools NAME PACKAGE...: installs them from conda-forge, once, and prints their prefix.
conda_tools() {
  local prefix=$root/build/tools/$1
  if [[ ! -d $prefix ]]; then
    command -v micromamba >/dev/null || { echo "This needs micromamba on the PATH" >&2 && return 1; }
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "${@:2}" >&2 || return
  fi
  echo "$prefix"
}

onnxruntime_root() { conda_tools onnxruntime 'onnxruntime-cpp=*=*cpu'; }

cuda_root() { echo "${CUDA_PATH:-$(dirname "$(dirname "$(readlink -f "$(command -v nvcc)")")")}"; }

# build PRESET [TARGET]
build() {
  obtain_dependencies
  cmake -S "$root" --preset "$1"
  (cd "$root" && cmake --build --preset "$1" --parallel "$jobs" ${2:+--target "$2"})
}

# run_example NAME ARGUMENT...: builds it from the headers alone, with CUDA if the arguments name a GPU.
run_example() {
  local preset=headers-cpu
  [[ $* != *cuda:* ]] || preset=headers
  build $preset "$1"
  "$root/build/$preset/bin/$1" "${@:2}"
}

nanobind_for() { echo "$root/build/tools/nanobind-$("$1" -c 'import sys; print(sys.implementation.cache_tag)')"; }

# configure_package PRESET PYTHON: adds the native module and the operator library to that build.
configure_package() {
  local python tools
  python=$(command -v "$2")
  tools=$(nanobind_for "$python")
  [[ -d $tools ]] || "$python" -m pip install --quiet --target "$tools" 'nanobind==3.1.*' nanobind-backend
  obtain_dependencies
  cmake -S "$root" --preset "$1" -DSPVOX_BUILD_PYTHON=ON -DSPVOX_BUILD_ONNXRUNTIME=ON \
    -DPython_EXECUTABLE="$python" -Dnanobind_DIR="$tools/nanobind/cmake"
}

# stage_package PRESET PYTHON: puts the package, with that build's module, in build/PRESET/python.
stage_package() {
  local staged=$root/build/$1/python
  configure_package "$@"
  build "$1" spvox_python
  rm -rf "$staged"
  cmake --install "$root/build/$1" --component python --prefix "$staged"
  cp -r "$root/python/spvox" "$(nanobind_for "$2")/nanobind_backend" "$staged"
}

# test_package PRESET PYTHON [PYTEST_OPTION...]: it must be staged, and the examples built.
test_package() {
  PYTHONPATH=$root/build/$1/python${PYTHONPATH:+:$PYTHONPATH} SPVOX_EXAMPLES=$root/build/$1/bin \
    "$2" -m pytest --quiet --numprocesses $((jobs < 8 ? jobs : 8)) --dist worksteal \
    "$root/python/tests" "${@:3}"
}

# torch_python [PYTHON_VERSION TORCH_VERSION]: prints an interpreter that has PyTorch and what the
# package's tests need, after installing them once. conda-forge has a small build for the CPU and a
# choice of Pythons. Without micromamba, the machine's Python gets PyPI's build.
torch_python() {
  local prefix=$root/build/tools/venv
  if (($#)) || command -v micromamba >/dev/null; then
    prefix=$(conda_tools "torch-${2:-2.13.0}" "python=${1:-3.11}" "pytorch=${2:-2.13.0}=cpu*" pip) || return
  elif ! "$prefix/bin/python" -m pip show --quiet torch 2>/dev/null; then
    ! command -v apt-get >/dev/null || install_packages python3-dev python3-venv >&2 || return
    echo "Installing PyTorch in $prefix; to use your own, name its interpreter in PYTHON" >&2
    python3 -m venv "$prefix" && "$prefix/bin/python" -m pip install --quiet torch==2.13.0 >&2 || return
  fi
  "$prefix/bin/python" -m pip install --quiet --root-user-action=ignore \
    nanobind-backend numpy onnx onnxruntime pytest pytest-xdist safetensors shapely spconv==2.3.8 \
    'laspy[lazrs,pyproj]' pillow psutil tqdm types-psutil types-tqdm >&2 || return
  echo "$prefix/bin/python"
}
