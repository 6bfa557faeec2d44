"""TorchSparse has a module for nearly every function, and projects import from those."""


def submodules(package: str, functions: str, layers: str, utilities: str) -> dict[str, str]:
    """A version's `_SUBMODULES`. Each argument lists the further modules in one package."""
    shared = {
        "nn.functional": (f"{package}.nn.functional", functions),
        "nn.modules": (f"{package}.nn", layers),
        "nn.utils": ("spvox.torchsparse._nn_utils", "apply kernel"),
        "utils": (f"{package}.utils", utilities),
    }
    paths = {"operators": f"{package}.tensor", "version": f"{package}._version"}
    for parent, (real, names) in shared.items():
        paths |= dict.fromkeys([parent, *(f"{parent}.{name}" for name in names.split())], real)
    return paths
