"""Nanoseconds for an op's call, and for each of its elements, runs and products, by op and type.

tools/benchmark/kernel_times.py prints this file. The ops that XNNPACK leaves to LiteRT's own kernels say so.
"""

TIMES: dict[str, dict[str, tuple[float, float, float, float]]] = {
    "ABS": {
        "float32": (33, 0.047, 0, 0),
        "int16": (180, 6.5, 0, 0),  # LiteRT
        "int8": (170, 6.3, 0, 0),  # LiteRT
    },
    "ADD": {
        "float32": (46, 0.066, 2.4, 0),
        "int16": (260, 2.1, 38, 0),  # LiteRT
        "int8": (49, 0.11, 3.3, 0),
    },
    "ARG_MAX": {
        "float32": (160, 0.41, 0.76, 0),  # LiteRT
        "int8": (220, 0.12, 2.4, 0),  # LiteRT
    },
    "AVERAGE_POOL_2D": {
        "float32": (66, 0.0084, 0.87, 0.024),
        "int16": (290, 0, 0, 0.86),  # LiteRT
        "int8": (200, 0, 2.6, 0.12),  # LiteRT
    },
    "BATCH_MATMUL": {
        "float32": (310, 0, 0, 0.017),
        "int16": (73, 2.7, 0, 0.19),  # LiteRT
        "int8": (330, 0.13, 0, 0.0043),
    },
    "BATCH_MATMUL asymmetric": {
        "int8": (73, 2.6, 1.6, 0.018),  # LiteRT
    },
    "BROADCAST_TO": {
        "float32": (400, 10, 0.74, 0),  # LiteRT
        "int16": (460, 10, 3.1, 0),  # LiteRT
        "int8": (370, 11, 0, 0),  # LiteRT
    },
    "CONCATENATION": {
        "float32": (80, 0.048, 2.1, 0),
        "int16": (280, 0.022, 3.5, 0),  # LiteRT
        "int8": (49, 0.011, 2.1, 0),
    },
    "CONCATENATION of many": {
        "float32": (390, 0.073, 4.9, 0),  # LiteRT
        "int16": (430, 0.028, 4.8, 0),  # LiteRT
        "int8": (480, 0.01, 3.4, 0),  # LiteRT
    },
    "CONV_2D": {
        "float32": (38, 0.067, 0.05, 0.01),
        "int16": (680, 1.9, 0, 0.43),  # LiteRT
        "int8": (84, 0.11, 0.011, 0.0026),
    },
    "DEPTHWISE_CONV_2D": {
        "float32": (26, 0.1, 0.091, 0.032),
        "int16": (540, 2.3, 0, 0.36),  # LiteRT
        "int8": (33, 0.15, 0.07, 0.025),
    },
    "DEPTHWISE_CONV_2D by groups": {
        "float32": (5.6, 0.06, 0.9, 0.023),
        "int16": (73, 1.8, 0, 0.0024),  # LiteRT
        "int8": (5.6, 0.081, 1.2, 0.028),
    },
    "DEPTH_TO_SPACE": {
        "float32": (45, 0.041, 1.2, 0),
        "int8": (52, 0.024, 0.13, 0),
    },
    "DEQUANTIZE": {
        "int16": (150, 0.12, 0, 0),  # LiteRT
        "int8": (65, 0.031, 0, 0),
    },
    "DIV": {
        "float32": (79, 0.067, 2.4, 0),
        "int8": (240, 42, 0, 0),  # LiteRT
    },
    "ELU": {
        "float32": (36, 0.16, 0, 0),
        "int8": (42, 0.054, 0, 0),
    },
    "EXP": {
        "float32": (5.6, 0.086, 0, 0),
        "int16": (73, 1.1, 0, 0),  # LiteRT
        "int8": (73, 0.24, 0, 0),  # LiteRT
    },
    "FLOOR": {
        "float32": (63, 0.049, 0, 0),
    },
    "FULLY_CONNECTED": {
        "float32": (40, 0.021, 0.028, 0.011),
        "int16": (200, 2.4, 0, 0.37),  # LiteRT
        "int8": (79, 0.1, 0.0043, 0.0028),
    },
    "GATHER": {
        "float32": (180, 0.045, 2.4, 0),  # LiteRT
        "int16": (220, 0.024, 2.2, 0),  # LiteRT
        "int8": (160, 0.013, 2.5, 0),  # LiteRT
    },
    "GELU": {
        "float32": (34, 0.18, 0, 0),
        "int8": (130, 0.28, 0, 0),  # LiteRT
    },
    "GREATER": {
        "float32": (73, 0.11, 0, 0),  # LiteRT
        "int8": (280, 2.2, 10, 0),  # LiteRT
    },
    "HARD_SWISH": {
        "float32": (53, 0.048, 0, 0),
        "int8": (140, 4.1, 0, 0),  # LiteRT
    },
    "L2_NORMALIZATION": {
        "float32": (160, 0.44, 1.8, 0),  # LiteRT
        "int8": (250, 3.4, 70, 0),  # LiteRT
    },
    "LEAKY_RELU": {
        "float32": (23, 0.046, 0, 0),
        "int16": (160, 3.5, 0, 0),  # LiteRT
        "int8": (33, 0.049, 0, 0),
    },
    "LESS": {
        "float32": (210, 0.14, 2.8, 0),  # LiteRT
        "int8": (270, 2.2, 10, 0),  # LiteRT
    },
    "LOG": {
        "float32": (36, 0.15, 0, 0),
        "int16": (160, 1.2, 0, 0),  # LiteRT
        "int8": (120, 0.28, 0, 0),  # LiteRT
    },
    "LOGISTIC": {
        "float32": (17, 0.13, 0, 0),
        "int16": (140, 2.1, 0, 0),  # LiteRT
        "int8": (42, 0.054, 0, 0),
    },
    "LOG_SOFTMAX": {
        "float32": (150, 1.4, 11, 0),  # LiteRT
        "int8": (180, 0.83, 11, 0),  # LiteRT
    },
    "MAXIMUM": {
        "float32": (48, 0.067, 2.4, 0),
        "int16": (160, 0.056, 13, 0),  # LiteRT
        "int8": (250, 0.027, 2.3, 0),  # LiteRT
    },
    "MAX_POOL_2D": {
        "float32": (57, 0.0023, 0.37, 0.062),
        "int16": (240, 0, 0, 1.3),  # LiteRT
        "int8": (65, 0, 0.59, 0.018),
    },
    "MEAN": {
        "float32": (85, 0.029, 1.2, 0),
        "int16": (370, 5.5, 2.5, 0),  # LiteRT
        "int8": (100, 0.02, 0.24, 0),
    },
    "MINIMUM": {
        "float32": (46, 0.067, 2.4, 0),
        "int16": (150, 0.056, 13, 0),  # LiteRT
        "int8": (230, 0.028, 2.3, 0),  # LiteRT
    },
    "MIRROR_PAD": {
        "float32": (430, 8, 0, 0),  # LiteRT
        "int16": (410, 8.1, 0, 0),  # LiteRT
        "int8": (550, 7.9, 1.9, 0),  # LiteRT
    },
    "MUL": {
        "float32": (78, 0.066, 2.3, 0),
        "int16": (310, 3.9, 3.2, 0),  # LiteRT
        "int8": (56, 0.22, 3.5, 0),
    },
    "NEG": {
        "float32": (63, 0.05, 0, 0),
    },
    "PACK": {
        "float32": (220, 0.045, 2.1, 0),  # LiteRT
        "int16": (210, 0.025, 2, 0),  # LiteRT
        "int8": (210, 0.013, 2.2, 0),  # LiteRT
    },
    "PAD": {
        "float32": (17, 0.031, 11, 0),
        "int16": (280, 0.34, 1.3, 0),  # LiteRT
        "int8": (11, 0.0049, 11, 0),
    },
    "PADV2": {
        "float32": (370, 0.074, 3.2, 0),  # LiteRT
        "int16": (310, 0.35, 1.3, 0),  # LiteRT
        "int8": (310, 0.32, 1.5, 0),  # LiteRT
    },
    "PRELU": {
        "float32": (44, 0.062, 2.5, 0),
        "int8": (290, 3.8, 6, 0),  # LiteRT
    },
    "QUANTIZE": {
        "int16": (180, 3.5, 0, 0),  # LiteRT
        "int8": (53, 0.039, 0, 0),
    },
    "REDUCE_MAX": {
        "float32": (77, 0.034, 0.49, 0),
        "int16": (260, 0.051, 3.4, 0),  # LiteRT
        "int8": (78, 0.018, 0.37, 0),
    },
    "REDUCE_MIN": {
        "float32": (59, 0.034, 0.48, 0),
        "int16": (260, 0.05, 3.4, 0),  # LiteRT
        "int8": (67, 0.019, 0.49, 0),
    },
    "RELU": {
        "float32": (63, 0.047, 0, 0),
        "int16": (160, 3.7, 0, 0),  # LiteRT
        "int8": (200, 3.5, 0, 0),  # LiteRT
    },
    "RELU6": {
        "float32": (63, 0.047, 0, 0),
        "int16": (160, 3.6, 0, 0),  # LiteRT
        "int8": (140, 3.7, 0, 0),  # LiteRT
    },
    "RELU_0_TO_1": {
        "float32": (110, 0.12, 0, 0),  # LiteRT
        "int8": (73, 6.5, 0, 0),  # LiteRT
    },
    "RELU_N1_TO_1": {
        "float32": (23, 0.048, 0, 0),
        "int8": (73, 6.4, 0, 0),  # LiteRT
    },
    "RESHAPE": {
        "float32": (43, 0.045, 0, 0),
        "int16": (80, 0.022, 0, 0),  # LiteRT
        "int8": (32, 0.01, 0, 0),
    },
    "RESIZE_BILINEAR": {
        "float32": (52, 0.24, 0.81, 0),
        "int16": (220, 2.5, 4.5, 0),  # LiteRT
        "int8": (29, 0.27, 1.8, 0),
    },
    "RESIZE_NEAREST_NEIGHBOR": {
        "float32": (230, 0.01, 13, 0),  # LiteRT
        "int16": (200, 0.00062, 13, 0),  # LiteRT
        "int8": (210, 0.0014, 2.4, 0),  # LiteRT
    },
    "RSQRT": {
        "float32": (32, 0.059, 0, 0),
        "int16": (150, 1.5, 0, 0),  # LiteRT
        "int8": (73, 77, 0, 0),  # LiteRT
    },
    "SLICE": {
        "float32": (59, 0.042, 2.8, 0),
        "int16": (410, 0.032, 2.4, 0),  # LiteRT
        "int8": (22, 0.011, 2.9, 0),
    },
    "SOFTMAX": {
        "float32": (80, 0.16, 19, 0),
        "int16": (210, 6.3, 12, 0),  # LiteRT
        "int8": (170, 2.5, 2.5, 0),  # LiteRT
    },
    "SPACE_TO_DEPTH": {
        "float32": (19, 0.062, 0.81, 0),
        "int8": (5.6, 0.013, 0.97, 0),
    },
    "SPLIT": {
        "float32": (77, 0.044, 2.3, 0),
        "int16": (260, 0.021, 3.3, 0),  # LiteRT
        "int8": (62, 0.011, 2.2, 0),
    },
    "SPLIT_V": {
        "float32": (300, 0.044, 0.065, 0),  # LiteRT
        "int16": (300, 0.022, 0.035, 0),  # LiteRT
        "int8": (290, 0.01, 0.039, 0),  # LiteRT
    },
    "SQRT": {
        "float32": (20, 0.085, 0, 0),
        "int16": (83, 2.7, 0, 0),  # LiteRT
        "int8": (91, 2.7, 0, 0),  # LiteRT
    },
    "SQUARE": {
        "float32": (53, 0.046, 0, 0),
    },
    "SQUARED_DIFFERENCE": {
        "float32": (38, 0.069, 2.3, 0),
        "int8": (180, 8.3, 6.2, 0),  # LiteRT
    },
    "SQUEEZE": {
        "float32": (73, 0.042, 0, 0),  # LiteRT
        "int16": (73, 0.02, 0, 0),  # LiteRT
        "int8": (73, 0.0099, 0, 0),  # LiteRT
    },
    "STRIDED_SLICE": {
        "float32": (64, 0.046, 2.8, 0),
        "int16": (420, 4.3, 4.4, 0),  # LiteRT
        "int8": (53, 0.01, 3, 0),
    },
    "STRIDED_SLICE strided": {
        "float32": (410, 4.2, 5, 0),  # LiteRT
        "int16": (410, 4.1, 5.1, 0),  # LiteRT
        "int8": (420, 4.1, 5.1, 0),  # LiteRT
    },
    "SUB": {
        "float32": (56, 0.063, 2.4, 0),
        "int16": (280, 4.7, 0.3, 0),  # LiteRT
        "int8": (47, 0.11, 3.2, 0),
    },
    "SUM": {
        "float32": (60, 0.032, 1.2, 0),
        "int16": (240, 0.07, 3.6, 0),  # LiteRT
        "int8": (100, 0.02, 0.22, 0),
    },
    "TANH": {
        "float32": (37, 0.14, 0, 0),
        "int16": (140, 2.1, 0, 0),  # LiteRT
        "int8": (42, 0.055, 0, 0),
    },
    "TILE": {
        "float32": (160, 0.045, 6.3, 0),  # LiteRT
        "int8": (150, 0.0061, 7.4, 0),  # LiteRT
    },
    "TOPK_V2": {
        "float32": (220, 1.8, 0, 0),  # LiteRT
        "int16": (230, 1.5, 0, 0),  # LiteRT
        "int8": (180, 1.5, 0, 0),  # LiteRT
    },
    "TRANSPOSE": {
        "float32": (100, 0.058, 0.85, 0),
        "int16": (140, 0.27, 4.1, 0),  # LiteRT
        "int8": (52, 0.024, 0, 0),
    },
    "TRANSPOSE_CONV": {
        "float32": (17, 0.34, 0.035, 0.055),
        "int16": (400, 0.074, 0.19, 0.39),  # LiteRT
        "int8": (17, 0.73, 0.016, 0.0047),
    },
    "UNPACK": {
        "float32": (250, 0.058, 2.3, 0),  # LiteRT
        "int16": (220, 0.035, 2.1, 0),  # LiteRT
        "int8": (190, 0.024, 2.3, 0),  # LiteRT
    },
}
