"""The Conan 2 recipe. It packages the checkout that it lies in."""

import re
from pathlib import Path
from typing import ClassVar

from conan import ConanFile
from conan.tools.build import check_min_cppstd
from conan.tools.cmake import CMake, CMakeToolchain, cmake_layout
from conan.tools.files import copy


class Spvox(ConanFile):
    name = "spvox"
    description = "Header-only C++20 sparse tensors and sparse convolution for CPU and CUDA"
    license = "MIT"
    package_type = "header-library"
    settings = "os", "arch", "compiler", "build_type"
    options: ClassVar = {"safetensors": [True, False]}
    default_options: ClassVar = {"safetensors": False}
    no_copy_source = True

    def checkout(self) -> Path:
        return Path(self.recipe_folder).parents[1]

    def set_version(self) -> None:
        header = (self.checkout() / "include/spvox/version.hpp").read_text()
        self.version = ".".join(re.findall(r"#define SPVOX_VERSION_\w+ (\d+)", header))

    def export_sources(self) -> None:
        for pattern in ("CMakeLists.txt", "LICENSE", "cmake/*", "include/*"):
            copy(self, pattern, self.checkout(), self.export_sources_folder)

    def requirements(self) -> None:
        if self.options.safetensors:  # type: ignore[attr-defined]
            self.requires("nlohmann_json/[>=3.11 <4]", transitive_headers=True)

    def validate(self) -> None:
        check_min_cppstd(self, 20)

    def layout(self) -> None:
        cmake_layout(self)

    def generate(self) -> None:
        CMakeToolchain(self).generate()

    def build(self) -> None:
        CMake(self).configure({"SPVOX_DEVELOP": "OFF"})

    def package(self) -> None:
        CMake(self).install()
        copy(self, "LICENSE", self.source_folder, Path(self.package_folder) / "licenses")

    def package_id(self) -> None:
        self.info.clear()

    def package_info(self) -> None:
        self.cpp_info.bindirs = []
        self.cpp_info.libdirs = []
        if self.settings.os == "Linux":  # type: ignore[attr-defined]
            self.cpp_info.system_libs = ["pthread"]
        # The installed config has the components, so CMake finds that and not a generated one.
        self.cpp_info.set_property("cmake_find_mode", "none")
        self.cpp_info.builddirs = ["share/spvox"]
