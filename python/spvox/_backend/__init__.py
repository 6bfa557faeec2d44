"""The library's operators on PyTorch's tensors, which every interface of the package calls."""
