"""The switches of spconv that models read or set. Setting one changes nothing."""

ALL_WEIGHT_IS_KRSC = True
FILTER_HWIO = False
SPCONV_ALLOW_TF32 = False
SPCONV_USE_DIRECT_TABLE = True
SPCONV_FX_TRACE_MODE = False
