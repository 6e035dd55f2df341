"""Releases of TFLite, which are named after TensorFlow's."""

Release = tuple[int, int]
NPU_RUNTIME = "2.5"  # what Coral's own packages have
PER_CHANNEL_DENSE: Release = (2, 13)  # the first whose op versions can ask for a scale per row of dense weights


def parse_release(text: str) -> Release:
    major, minor = text.split(".")[:2]
    return int(major), int(minor)


def format_release(release: Release) -> str:
    return "{}.{}".format(*release)
