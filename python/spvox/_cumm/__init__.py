"""What `cumm` is after `import spvox.as_spconv`."""
