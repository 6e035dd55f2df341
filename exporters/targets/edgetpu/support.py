"""Which ops compiler 16 maps, and which versions it parses."""

# Coral's table of supported operations.
DOCUMENTED = {
    *("ADD", "AVERAGE_POOL_2D", "CONCATENATION", "CONV_2D", "DEPTHWISE_CONV_2D", "EXPAND_DIMS", "FULLY_CONNECTED"),
    *("L2_NORMALIZATION", "LOGISTIC", "MAXIMUM", "MAX_POOL_2D", "MEAN", "MINIMUM", "MUL", "PACK", "PAD", "PRELU"),
    *("QUANTIZE", "REDUCE_MAX", "REDUCE_MIN", "RELU", "RELU6", "RELU_N1_TO_1", "RESHAPE", "RESIZE_BILINEAR", "RSQRT"),
    *("RESIZE_NEAREST_NEIGHBOR", "SLICE", "SOFTMAX", "SPACE_TO_DEPTH", "SPLIT", "SQUARED_DIFFERENCE", "SQUEEZE"),
    *("STRIDED_SLICE", "SUB", "SUM", "TANH", "TRANSPOSE", "TRANSPOSE_CONV", "UNIDIRECTIONAL_SEQUENCE_LSTM"),
}
# Missing from that table, yet seen mapped in compiled models.
UNDOCUMENTED = {"BATCH_MATMUL", "TILE"}

# The compiler is as old as TensorFlow 2.6, and rejects a whole file for one op or version added since.
LAST_BUILTIN_CODE = 145
_OPS_BY_LAST_VERSION = {
    1: "CAST EXP EXPAND_DIMS HARD_SWISH LOG PRELU RELU_N1_TO_1 RESHAPE SQRT",
    2: "ARG_MAX DEPTH_TO_SPACE DIV L2_NORMALIZATION LEAKY_RELU MIRROR_PAD QUANTIZE RSQRT SPACE_TO_DEPTH SPLIT_V "
    "SQUARED_DIFFERENCE SQUEEZE SUM TILE TOPK_V2",
    3: "AVERAGE_POOL_2D CONCATENATION GATHER_ND LOGISTIC MAX_POOL_2D MEAN PACK REDUCE_MAX REDUCE_MIN RELU RELU6 "
    "SOFTMAX TANH TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM",
    4: "ABS ADD BATCH_MATMUL DEQUANTIZE MAXIMUM MINIMUM PAD PADV2 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPLIT UNPACK",
    5: "CONV_2D GATHER MUL SLICE SUB TRANSPOSE",
    6: "DEPTHWISE_CONV_2D STRIDED_SLICE",
    9: "FULLY_CONNECTED",
}
LAST_VERSION = {name: version for version, names in _OPS_BY_LAST_VERSION.items() for name in names.split()}

REBUILD = "Build with targets=[edgetpu], which rewrites it."
APPROXIMATE = "Set edgetpu.approximate=true, or train with ReLU6."
ON_HOST = "End the model before it (head=raw) and do this step on the host."
REPLACE = "Replace it with ops that map, or end the model before it and do the rest on the host."
REMEDIES = {
    **dict.fromkeys(("LEAKY_RELU", "RELU_0_TO_1", "SPLIT_V", "UNPACK", "PADV2", "MIRROR_PAD"), REBUILD),
    **dict.fromkeys(("DEPTH_TO_SPACE", "CONV_2D", "TRANSPOSE_CONV", "TILE", "FULLY_CONNECTED"), REBUILD),
    **dict.fromkeys(("HARD_SWISH", "GELU"), APPROXIMATE),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN", "TOPK_V2", "GATHER_ND", "FLOOR_DIV", "FLOOR_MOD", "CAST", "EXP"), ON_HOST),
    "GATHER": "Index with a constant range, which targets=[edgetpu] turns into a slice, or do this step on the host.",
    "DIV": "Multiply by the reciprocal if the divisor is constant, or do this step on the host.",
}
