"""The command `spvox`. It needs no PyTorch. docs/command.md describes it."""
