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
    settings = "os", "arch", "compiler", "build_type"
    default_options: ClassVar = dict.fromkeys(("safetensors", "onnx", "compiled", "cuda"), False)
    options: ClassVar = {name: [True, False] for name in default_options}
    no_copy_source = True

    def checkout(self) -> Path:
        return Path(self.recipe_folder).parents[1]

    def is_compiled(self) -> bool:
        return bool(self.options.compiled or self.options.cuda)  # type: ignore[attr-defined]

    def configure(self) -> None:
        self.package_type = "static-library" if self.is_compiled() else "header-library"

    def set_version(self) -> None:
        header = (self.checkout() / "include/spvox/version.hpp").read_text()
        self.version = ".".join(re.findall(r"#define SPVOX_VERSION_\w+ (\d+)", header))

    def export_sources(self) -> None:
        for pattern in ("CMakeLists.txt", "LICENSE", "cmake/*", "include/*", "src/*"):
            copy(self, pattern, self.checkout(), self.export_sources_folder)

    def requirements(self) -> None:
        if self.options.safetensors:  # type: ignore[attr-defined]
            self.requires("nlohmann_json/[>=3.11 <4]", transitive_headers=True)
        if self.options.onnx:  # type: ignore[attr-defined]
            self.requires("protozero/[>=1.7 <2]", transitive_headers=True)

    def validate(self) -> None:
        check_min_cppstd(self, 20)

    def layout(self) -> None:
        cmake_layout(self)

    def generate(self) -> None:
        CMakeToolchain(self).generate()

    def build(self) -> None:
        cuda = str(self.options.cuda)  # type: ignore[attr-defined]
        cmake = CMake(self)
        cmake.configure(
            {
                "SPVOX_DEVELOP": "OFF",
                "SPVOX_BUILD_COMPILED": str(self.is_compiled()),
                "SPVOX_WITH_CUDA": cuda,
                "SPVOX_REQUIRE_CUDA": cuda,
            }
        )
        cmake.build()

    def package(self) -> None:
        CMake(self).install()
        copy(self, "LICENSE", self.source_folder, Path(self.package_folder) / "licenses")

    def package_id(self) -> None:
        if self.info.options.compiled or self.info.options.cuda:
            del self.info.options.safetensors
            del self.info.options.onnx
        else:
            self.info.clear()

    def package_info(self) -> None:
        self.cpp_info.bindirs = []
        if not self.is_compiled():
            self.cpp_info.libdirs = []
        if self.settings.os == "Linux":  # type: ignore[attr-defined]
            self.cpp_info.system_libs = ["pthread", "dl"]
        # The installed config has the components, so CMake finds that and not a generated one.
        self.cpp_info.set_property("cmake_find_mode", "none")
        self.cpp_info.builddirs = ["share/spvox"]
