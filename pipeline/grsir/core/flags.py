"""The bits of the quality layer."""

NO_DATA = 1
OUT_OF_DISTRIBUTION = 2
OUT_OF_RANGE = 4
IMPUTED = 8
POOR_FIT = 16

WITHHOLDING_FLAGS = NO_DATA | OUT_OF_DISTRIBUTION | OUT_OF_RANGE | POOR_FIT  # the values are NaN by default

FLAG_MEANINGS = {
    NO_DATA: "no data",
    OUT_OF_DISTRIBUTION: "foreign surface",
    OUT_OF_RANGE: "beyond trained range",
    IMPUTED: "bands bridged",
    POOR_FIT: "poor fit",
}
