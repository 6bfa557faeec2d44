"""A whole model as one file, from its points on.

PyTorch's tracer records the model, while the exporter of sparse networks watches the same pass.
What that one can describe is hidden from the tracer, which sees only a placeholder: an *entry*
where a region starts, and an *exit* for each of its values. Once PyTorch has dropped the exits that
nothing reads, each region becomes one node with the others as its outputs.
"""
