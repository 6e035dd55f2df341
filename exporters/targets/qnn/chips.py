"""The Hexagon NPUs that the QNN provider compiles for."""

from dataclasses import dataclass

# For each version of the NPU, the name and Qualcomm's number of the top phone chip that has it.
FLAGSHIPS = {
    68: ("SM8350", 30),
    69: ("SM8450", 36),
    73: ("SM8550", 43),
    75: ("SM8650", 57),
    79: ("SM8750", 69),
    81: ("SM8850", 87),
}


@dataclass(frozen=True)
class Chip:
    htp_arch: int
    soc_model: int | None = None

    @property
    def name(self) -> str:
        return f"Hexagon NPU of SoC model {self.soc_model}" if self.soc_model else f"Hexagon v{self.htp_arch} NPU"

    @property
    def provider_options(self) -> dict[str, str]:
        return {"soc_model": str(self.soc_model)} if self.soc_model else {"htp_arch": str(self.htp_arch)}
