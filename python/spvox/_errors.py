"""The exceptions, under the names that they have in C++."""


class Error(RuntimeError):
    """The base of every spvox exception. Its message names the operation, the value and the fix."""


class InvalidArgument(Error, ValueError):
    """An option, a shape, a type or a coordinate that the operation cannot take."""


class DeviceMismatch(InvalidArgument):
    """Operands on different devices. Nothing has been launched."""


class OutOfMemory(Error):
    """No room for memory that is not PyTorch's. Its allocator raises its own errors."""


class CapacityError(Error):
    """A layer found more rows than its capacity, so that a result is incomplete."""


class FileError(Error):
    """A file that cannot be read, or holds what cannot run."""
