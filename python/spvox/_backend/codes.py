"""The enumerations of spvox/c_api.h."""

SUBMANIFOLD, STRIDED, TRANSPOSED, INVERSE = range(4)
LISTED = -1
"""The kind of the package's window for `spvox_listed_pairs_create`."""
FLOOR, EXPANDED, GENERATED = range(3)
MAX, CLAMPED_MAX, MEAN, SUM = range(4)
BIRDS_EYE_VIEW, VOLUME = range(2)
SIDES = ("top", "bottom", "left", "right")
