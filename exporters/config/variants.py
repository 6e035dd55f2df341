"""Composes the points of a sweep. Hydra takes a tenth of a second, so it runs once for all that choose the same groups.

It is given stand-ins for the values that vary, and each point's own are put wherever those have landed.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from ..records.errors import InputError
from .compose import Composed, config_loader, from_tree, load
from .interpolation import Resolver, each_text
from .overrides import for_hydra, parse
from .schema import Recipe
from .user_configs import Configs, user_configs
from .validation import WrongKeys

_STAND_IN = "edgebake_swept_value_"


class Variants:
    def __init__(self, points: Sequence[Sequence[str]], configs: Configs) -> None:
        """Each point has its override of a key at the same place."""
        self._own, self._resolver = user_configs(configs), Resolver()
        self._varying = [place for place, words in enumerate(zip(*points, strict=True)) if len(set(words)) > 1]
        self._groups = config_loader(self._own).list_groups("")
        self._refusals: dict[tuple[str, ...], str] = {}
        self._template, self._plain_value = cache(self._load_template), cache(self._read_plain_value)

    def compose(self, overrides: Sequence[str]) -> Recipe:
        return self.compose_both(overrides)[1]

    def compose_both(self, overrides: Sequence[str]) -> tuple[Composed, Recipe]:
        """Returns the point's recipe as it was written, and resolved."""
        words, own_values = list(overrides), dict[str, Any]()
        for place in self._varying:
            if found := self._plain_value(words[place]):
                words[place] = f"{words[place].partition('=')[0]}={_STAND_IN}{place}"
                own_values[f"{_STAND_IN}{place}"] = found[1]
                if standing_in := self._plain_value(words[place]):  # hydra.overrides lists it
                    own_values[standing_in[0]] = found[0]
        if (alike := tuple(words)) in self._refusals:
            raise InputError(self._refusals[alike])
        template = self._template(alike)
        try:
            if isinstance(template, dict):
                tree = each_text(template, lambda text: own_values.get(text, text))
            else:
                tree, _ = load(overrides, self._own)
            composed = from_tree(tree, self._groups, overrides, self._own, sweep=True)
            return composed, composed.recipe(self._resolver)
        except InputError as error:
            are_simple = not re.search(r"\{|\?\?\?", str(list(own_values.values())))
            if (isinstance(error, WrongKeys) and are_simple) or str(error) == template:  # no other value would mend it
                self._refusals[alike] = str(error)
            raise

    def _read_plain_value(self, override: str) -> tuple[str, Any] | None:
        """As Hydra gets it, and its value. None if it has a say in which keys there are."""
        parsed = parse(spelled := for_hydra(override, self._groups, bool(self._own.root)))
        chooses = re.split("[@/]", parsed.key_or_group)[0] in self._groups or parsed.key_or_group == "model.kind"
        has_keys = parsed.is_delete() or isinstance(parsed.value(), dict)
        return None if chooses or has_keys else (spelled, parsed.value())

    def _load_template(self, words: tuple[str, ...]) -> dict[str, Any] | str | None:
        """Or else Hydra's refusal, or None. The values may then matter, as when another override reaches into one."""
        try:
            tree, _ = load(words, self._own)
        except InputError as error:
            return str(error)
        landed = str({key: value for key, value in tree.items() if key != "hydra"}).count(_STAND_IN)
        return tree if landed == str(words).count(_STAND_IN) else None
