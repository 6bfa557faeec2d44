"""The enumerations of spvox/c_api.h."""

SUBMANIFOLD, STRIDED, TRANSPOSED, INVERSE = range(4)
FLOOR, EXPANDED, GENERATED = range(3)
MAX, CLAMPED_MAX, MEAN, SUM = range(4)
BIRDS_EYE_VIEW, VOLUME = range(2)
SIDES = ("top", "bottom", "left", "right")
