"""Text, YAML, JSON and class lists, as editors on any system save them."""

import json
import re
import unicodedata
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from ..records.errors import InputError
from .class_lines import read_class_lines
from .lfs import refuse_lfs_pointer

MAX_TEXT_BYTES = 2**31
MAX_YAML_BYTES = 2**23
MAX_YAML_NODES = 1_000_000
MAX_CLASSES = 1_000_000
_NAME_KEYS = ("names", "id2label", "classes", "labels")


def normalize_name(name: str) -> str:
    """One spelling for accented letters, which macOS stores decomposed and an ASCII locale leaves undecoded."""
    with suppress(UnicodeError):
        name = name.encode(errors="surrogateescape").decode()
    return unicodedata.normalize("NFC", name)


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """The file's text without a byte-order mark, with every line ending in LF."""
    refuse_lfs_pointer(path)
    try:
        if (size := path.stat().st_size) > max_bytes:
            raise InputError(f"{path} has {size:,} bytes, above the limit of {max_bytes:,}. Use a smaller file.")
        raw = path.read_bytes()
        text = raw.decode(json.detect_encoding(raw))  # any UTF; statistical detectors misread short UTF-8
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not valid {error.encoding.upper()} text. Save it as UTF-8.") from None
    if "\0" in text:
        raise InputError(f"{path} holds binary data where text is expected. Check the path, or save it as UTF-8.")
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The stripped lines that are neither blank nor a # comment, each with its number."""
    lines = (line.strip() for line in read_text(path).split("\n"))
    return [(number, line) for number, line in enumerate(lines, 1) if line and not line.startswith("#")]


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). Fix or export it again."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(
            f"{path} is nested too deeply, or holds a number that is too long to read. Export it again."
        ) from None


class _Loader(yaml.SafeLoader):
    """As Hydra reads values: 1e-4 is a number, and a date is text."""


class _Dumper(yaml.SafeDumper):
    """Quotes the text that `_Loader` would take for a number."""


_EXPONENT = re.compile(r"[-+]?\d[\d_]*(\.[\d_]*)?[eE][-+]?\d+$")
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, None)
_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, None)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def yaml_text(values: object) -> str:
    """Plain data as `read_yaml` reads it, with its keys in their order."""
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def read_yaml(path: Path, *, literal: bool = False) -> Any:
    """Plain YAML data. With `literal`, every scalar stays text, so that classes named `no` or `007` survive."""
    # A tab at the end of a line means nothing, yet PyYAML refuses it.
    text = re.sub(r"(?<![ \t])[ \t]+$", "", read_text(path, MAX_YAML_BYTES), flags=re.MULTILINE)
    text = text.replace(":\u00a0", ": ")  # pasted from a web page
    try:
        loader = (yaml.BaseLoader if literal else _Loader)(text)
        root = loader.get_single_node()
        if root is None:
            return None
        if _count_expanded(root, {}, path) > MAX_YAML_NODES:
            raise InputError(f"{path} expands to more than {MAX_YAML_NODES:,} values. Nest fewer aliases.")
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = "Use spaces, not tabs." if "\\t" in str(error.problem) else "Check its indentation and quotes."
        raise InputError(f"{path}{line}: not valid YAML ({error.problem}). {remedy}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path} is not valid YAML ({str(error).splitlines()[0]}). Fix or quote the value.") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply or refers to itself. Flatten it.") from None


def _count_expanded(node: yaml.Node, counted: dict[int, int], path: Path) -> int:
    """The number of values once aliases are expanded, found without expanding them."""
    if id(node) not in counted:
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node, path)
            children = [child for pair in node.value for child in pair]
        counted[id(node)] = 1 + sum(_count_expanded(child, counted, path) for child in children)
    return counted[id(node)]


def _refuse_repeated_keys(mapping: yaml.MappingNode, path: Path) -> None:
    seen = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode) and key.value != "<<":
            if key.value in seen:
                raise InputError(f"{path}, line {key.start_mark.line + 1}: '{key.value}' is set twice. Keep one.")
            seen.add(key.value)


def read_class_list(path: Path) -> list[str]:
    """Class names by index, from a name per line, or from a YAML or JSON list or map."""
    suffix = path.suffix.lower()
    if suffix == ".json":
        return parse_class_names(read_json(path), path)
    if suffix in (".yaml", ".yml"):
        return parse_class_names(read_yaml(path, literal=True), path)
    return parse_class_names(read_class_lines(read_text(path), path), path)


def parse_class_names(names: Any, path: Path) -> list[str]:
    """A list, an index-to-name map or a name-to-index map, bare or under a usual key, as a list."""
    described = names if isinstance(names, dict) else {}
    names = next((described[key] for key in _NAME_KEYS if isinstance(described.get(key), list | dict)), names)
    if isinstance(categories := described.get("categories"), list):  # COCO's, by ascending id
        with suppress(KeyError, TypeError, ValueError):
            names = [entry["name"] for entry in sorted(categories, key=lambda entry: int(entry["id"]))]
    if isinstance(names, dict):
        names = _order_by_index(names, path)
    if not isinstance(names, list) or not names:
        raise InputError(f"{path} names no classes. Give a list of names, or a map from index to name.")
    if str(count := described.get("nc")).isdecimal() and "names" in described and int(str(count)) != len(names):
        raise InputError(f"{path} has `nc: {count}`, but {len(names)} names. Put a comma between names, or fix `nc`.")
    # ImageNet's index files pair an id with a name; "n01440764 tench" is how its text lists spell that.
    names = [" ".join(map(str, name)) if isinstance(name, list) else name for name in names]
    for index, name in enumerate(names):
        if not isinstance(name, str | int) or not str(name).strip():
            raise InputError(f"{path}: class {index} is {name!r}, not a name. Give each class a name.")
    return [normalize_name(str(name).strip().replace("\u00a0", " ")) for name in names]


def _order_by_index(names: dict[Any, Any], path: Path) -> list[Any]:
    if all(str(key).isdecimal() for key in names):
        by_index = {int(key): name for key, name in names.items()}
    elif all(str(value).isdecimal() for value in names.values()):
        by_index = {int(index): name for name, index in names.items()}
    else:
        return []
    if len(by_index) < len(names):
        raise InputError(f"{path} gives two classes the same index. Number each class once.")
    count = max(by_index, default=-1) + 1
    if count > MAX_CLASSES:
        raise InputError(f"{path} has class index {count - 1:,}; the limit is {MAX_CLASSES:,}. Number them from 0.")
    return [by_index.get(index, str(index)) for index in range(count)]
