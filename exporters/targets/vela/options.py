"""Vela's options, and the checks that planning makes without starting it."""

import importlib.metadata
from dataclasses import dataclass
from pathlib import Path

from ...engine.extras import how_to_install
from ...records.errors import InputError, suggest

DISTRIBUTION = "ethos-u-vela"
OLDEST_RELEASE = 5
ARM_CONFIG = "Arm/vela.ini"
STRATEGIES = ("Performance", "Size")
_MACS = {"u55": (32, 64, 128, 256), "u65": (256, 512), "u85": (128, 256, 512, 1024, 2048)}
ACCELERATORS = tuple(f"ethos-{family}-{macs}" for family, sizes in _MACS.items() for macs in sizes)
# Sections of Arm's file. Vela wants both once a file is named, so these fill in whichever the recipe leaves out.
_REFERENCE_SYSTEMS = {
    "u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "u65": ("Ethos_U65_Client_Server", "Dedicated_Sram_384KB"),
    "u85": ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}


@dataclass(frozen=True)
class VelaOptions:
    accelerator: str = "ethos-u55-256"
    optimise: str = "Performance"
    config: str | None = None  # the user's .ini file, or one that ships with Vela
    system_config: str | None = None
    memory_mode: str | None = None
    arena_cache_size: int | None = None  # bytes

    def __post_init__(self) -> None:
        for key, choices in (("accelerator", ACCELERATORS), ("optimise", STRATEGIES)):
            if (value := getattr(self, key)) not in choices:
                raise InputError(f"Unknown vela.{key} '{value}'. {suggest(value, choices)}")
        if self.arena_cache_size is not None and self.arena_cache_size <= 0:
            raise InputError(f"vela.arena_cache_size is {self.arena_cache_size}. Give a number of bytes above 0.")

    def config_file(self) -> Path:
        if self.config and (own := Path(self.config).expanduser()).is_file():
            path = own.absolute()
        else:
            path = Path(str(_distribution().locate_file("ethosu/config_files"))) / (self.config or ARM_CONFIG)
        if path.suffix != ".ini" or not path.is_file():
            raise InputError(f"vela.config is {self.config}, which is not an .ini file. Name yours, or {ARM_CONFIG}.")
        return path

    def system(self) -> tuple[str, str]:
        """The system configuration and the memory mode, both checked against the file."""
        import configparser  # every build imports this module, and few need that one

        parser, path = configparser.ConfigParser(), self.config_file()
        try:
            parser.read(path)
        except (configparser.Error, UnicodeDecodeError) as error:
            raise InputError(f"Cannot read vela.config {path}: {error}\nCorrect it, or use {ARM_CONFIG}.") from error
        default_system, default_mode = _REFERENCE_SYSTEMS[self.accelerator.split("-")[1]]
        system, mode = self.system_config or default_system, self.memory_mode or default_mode
        for key, prefix, value in (("system_config", "System_Config.", system), ("memory_mode", "Memory_Mode.", mode)):
            known = [section.removeprefix(prefix) for section in parser.sections() if section.startswith(prefix)]
            if value not in known:
                advice = suggest(value, known) if known else f"Add a [{prefix}{value}] section."
                raise InputError(f"{path.name} has no vela.{key} '{value}'. {advice}")
        return system, mode

    def flags(self) -> list[str]:
        system, mode = self.system()
        flags = ["--accelerator-config", self.accelerator, "--optimise", self.optimise]
        flags += ["--config", str(self.config_file()), "--system-config", system, "--memory-mode", mode]
        if self.arena_cache_size is not None:
            flags += ["--arena-cache-size", str(self.arena_cache_size)]
        return flags


def check_vela(options: VelaOptions) -> str:
    """Vela's version, once it is known to be installed and to have the configuration that the options name."""
    version = _distribution().version
    if int(version.split(".")[0]) < OLDEST_RELEASE:
        raise InputError(f"{DISTRIBUTION} {version} is too old. {how_to_install([DISTRIBUTION])}")
    options.system()
    return version


def _distribution() -> importlib.metadata.Distribution:
    try:
        return importlib.metadata.distribution(DISTRIBUTION)
    except importlib.metadata.PackageNotFoundError as error:
        raise InputError(f"The vela target needs {DISTRIBUTION}. {how_to_install([DISTRIBUTION])}") from error
