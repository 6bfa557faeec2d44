"""Builds and runs a program against the package."""

from pathlib import Path

from conan import ConanFile
from conan.tools.build import can_run
from conan.tools.cmake import CMake, cmake_layout


class SpvoxTest(ConanFile):
    settings = "os", "arch", "compiler", "build_type"
    generators = "CMakeDeps", "CMakeToolchain"

    def requirements(self) -> None:
        self.requires(self.tested_reference_str)

    def layout(self) -> None:
        cmake_layout(self)

    def build(self) -> None:
        cmake = CMake(self)
        cmake.configure({"WITH_SAFETENSORS": str(self.dependencies["spvox"].options.safetensors)})
        cmake.build()

    def test(self) -> None:
        if can_run(self):
            self.run(f'"{Path(self.build_folder, self.cpp.build.bindir, "test_package")}"')
