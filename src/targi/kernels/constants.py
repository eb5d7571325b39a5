"""Constants that every implementation of an operator must agree on."""

LEAKY_RELU_SLOPE = 0.2  # as in GATv2
NORM_EPSILON = 1e-5  # torch's default for layer normalisation, which ULTRA's weights were trained with
DISTANCE_EPSILON = 1e-12  # added under the square root, so that equal numbers have a gradient of zero
