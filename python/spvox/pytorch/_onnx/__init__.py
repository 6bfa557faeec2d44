"""Follows a model through one pass, and writes what it did as a file for `spvox::Network`."""
