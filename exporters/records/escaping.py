"""Text that passes through OmegaConf, which would take each `${` in it for an interpolation."""

import re


def escaped(text: str) -> str:
    """Returns what OmegaConf resolves to this text."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
