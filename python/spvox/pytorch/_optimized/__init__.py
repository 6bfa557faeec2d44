"""The parts of `optimize_for_inference`."""
