"""Watches code run in a worker, and notes each question that it puts to files, imports and the environment."""

import contextlib
import functools
import genericpath
import glob
import importlib.util
import os
import re
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from unittest import mock

from ...records.dependencies import Kind
from . import native
from .callers import FRAMEWORKS, Author, Authors, Caller
from .libraries import as_prefix, has_native_code, is_installed, locate, search_path
from .listings import Listing, is_searching, marked_as_search
from .observing import EVERY_VARIABLE, STARTING_ENVIRONMENT, observe

# A repository's commits and files in the Hugging Face cache, and torch.hub's downloads.
DOWNLOADED = re.compile(r"/(models|datasets|spaces)--[^/]+/(refs|snapshots)(/|$)|/hub/checkpoints(/|$)")
_HOME = "USERPROFILE" if os.name == "nt" else "HOME"
_WHERE_DOWNLOADS_GO = (_HOME, "XDG_CACHE_HOME", "TORCH_HOME", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE")
_HOUSEKEEPING = {"warnings", "traceback", "inspect", "tempfile", "platform", "sysconfig", "uuid", "ssl"}
_HOUSEKEEPING_OF_FRAMEWORKS = {"linecache", "gettext", "mimetypes"}  # others may read their data through these
_ONLY_IN_PASSING = {"makedirs", "mkdir", "resolve", "realpath", "rmtree", "find_library"}
_ONLY_IN_PASSING |= {"mtime", "children"}  # importlib.metadata, looking through the import path for a version
_ASK_FOR_PRESENCE = {"exists", "isfile", "isdir", "is_file", "is_dir", "access", "lexists", "islink", "is_symlink"}
_ASK_FOR_TIMES = {"getmtime", "getctime"}
_OUT_OF_SIGHT = {
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.exec"), "starts a program"),
    "socket.connect": "uses the network",
    "ctypes.dlsym": "calls native code through ctypes",
}
_FILE_OBJECT = re.compile(r"<(_io|zipfile)\.\w+ .*>")  # what h5py calls one. Python has opened it, in sight
_watching: list["Watch"] = []
_thread = threading.local()


class Question(NamedTuple):
    kind: Kind
    subject: str
    pattern: str = ""


class Watch:
    """A library's loader is only watched for files. Once `suspect` is called, everything is watched."""

    def __init__(self, inputs: Iterable[Path], workspace: Path, frameworks: Collection[str] = ()) -> None:
        self.answers: dict[Question, str | None] = {}
        self.unseen: str | None = None
        self.sources: list[Path] = []  # of the user's modules
        self.authors, self._known = Authors(frameworks), {*native.KNOWN, *FRAMEWORKS, *frameworks}
        self.is_suspicious = False
        self._inputs = tuple(as_prefix(path.absolute()) for path in inputs)
        self._scratch, self._start = {str(workspace)}, Path.cwd()
        self._uses = 0
        self._unknown: set[str] = set()  # libraries that the user's code uses
        self._base_path = set(search_path())
        _install_audit_hook()

    def suspect(self) -> None:
        self.is_suspicious = True
        native.listen_to_readers(_on_native_read)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Uses may overlap in any order."""
        if not self._uses:
            self._hooks = self._hook()
        self._uses += 1
        try:
            yield
        finally:
            self._uses -= 1
            if not self._uses:
                self._hooks.close()

    def _hook(self) -> contextlib.ExitStack:
        variables = type(os.environ)
        with contextlib.ExitStack() as undo:
            for owner, name, handler in (
                (os, "stat", Watch.on_stat),
                (os, "lstat", Watch.on_lstat),
                (os, "fstat", Watch.on_stat),
                (os, "access", Watch.on_stat),
                (os, "readlink", Watch.on_readlink),
                (variables, "__getitem__", Watch.on_variable),
                (variables, "__iter__", Watch.on_variable),
            ):
                undo.enter_context(mock.patch.object(owner, name, _reporting(getattr(owner, name), handler)))
            undo.enter_context(mock.patch.object(os, "scandir", _listing(os.scandir)))
            # On Windows, os.path goes past os.stat and os.readlink, with native code of its own.
            for name in _ASK_FOR_PRESENCE & set(genericpath.__all__):
                undo.enter_context(mock.patch.object(os.path, name, getattr(genericpath, name)))
            if os.name == "nt":
                undo.enter_context(mock.patch.object(os.path, "realpath", _reporting(os.path.realpath, Watch.on_real)))
            for home, name in ((glob, "iglob"), (Path, "glob"), (Path, "rglob")):
                undo.enter_context(mock.patch.object(home, name, marked_as_search(getattr(home, name))))
            with contextlib.suppress(ImportError):  # Python can be built without it
                import sqlite3

                undo.enter_context(mock.patch.object(sqlite3, "connect", _connecting(sqlite3)))
            sys.meta_path.insert(0, self)
            undo.callback(sys.meta_path.remove, self)
            _watching.append(self)
            undo.callback(_watching.pop)
            return undo.pop_all()

    def ask(self, kind: Kind, subject: str, pattern: str = "") -> None:
        if (question := Question(kind, subject, pattern)) not in self.answers:
            self.answers[question] = observe(*question, STARTING_ENVIRONMENT)

    def cannot_see(self, reason: str) -> None:
        self.unseen = self.unseen or reason

    def imports(self, name: str, *, directly: bool) -> None:
        """`directly`: the user's code names this top-level module itself."""
        for folder in map(str, sys.path):
            if folder not in self._base_path and not is_installed(folder):
                is_archive = os.path.isfile(folder)  # noqa: PTH113
                self.ask(*((Kind.FILE, folder) if is_archive else (Kind.MODULE, folder or ".", name)))
        if name in sys.stdlib_module_names:
            return
        places = locate(name)
        is_library = bool(places) and all(self.authors.of(str(place)) is not Author.USER for place in places)
        if not is_library:
            self.ask(Kind.IMPORT, name)
        elif self.authors.of(str(places[0])) is not Author.EDGEBAKE:
            self.ask(Kind.LIBRARY, name)
            if directly:
                self._require_known(name)

    def finish(self) -> None:
        """A library that we do not know may use native code that was loaded before it, which no import tells."""
        modules = {name: module for name, module in sys.modules.copy().items() if isinstance(module, ModuleType)}
        unknown = set(self._unknown)
        for name, module in modules.items():
            if _top(name) in unknown:
                used = {_top(other.__name__) for other in vars(module).values() if type(other) is ModuleType}
                for top in sorted(used - sys.stdlib_module_names):
                    self._require_known(top)

    def _require_known(self, library: str) -> None:
        if library not in self._known and library not in self._unknown:
            self._unknown.add(library)
            if any(is_installed(place) and has_native_code(place) for place in locate(library)):
                self.cannot_see(f"imports {library}, whose native code may read files")

    def _on_native_code(self, library: str, reason: str) -> None:
        """What a known library loads as it is imported, or a framework at any time, is its own business."""
        caller = self.authors.caller(through_imports=True)
        if (
            not caller
            or library in self._known
            or library in sys.stdlib_module_names
            or Author.USER not in caller.authors
        ):
            return
        if not caller.importing & self._known and not caller.authors & {Author.FRAMEWORK, Author.EDGEBAKE}:
            self.cannot_see(reason)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """As an import hook."""
        _report(Watch.on_import, name, path)
        if self.is_suspicious and (name in native.WATCHED or name == "onnx"):
            return native.listen_once_loaded(name, path, _on_native_read)
        return None

    def on_import(self, name: str, path: Sequence[str] | None) -> None:
        caller = self.authors.caller(through_imports=True)
        if path is not None:
            for folder in path:
                if self.authors.of(folder) is Author.USER:
                    self.ask(Kind.MODULE, folder, name.rpartition(".")[2])
        elif caller and (caller.nearest is Author.USER or self._is_on_users_behalf(caller, name)):
            self.imports(name, directly=caller.nearest is Author.USER)

    def _is_on_users_behalf(self, caller: Caller, name: str) -> bool:
        """A library that theirs needs, or a module of theirs that a pickle or a config names."""
        if "find_class" in caller.functions:
            return True
        is_asked_for = self.is_suspicious or "import_module" in caller.functions
        return is_asked_for and caller.nearest is Author.LIBRARY and Author.FRAMEWORK not in caller.authors

    def on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        match event, arguments:
            case "open", (int(), *_):
                if (caller := self._caller()) and "multiprocessing" in caller.modules and self.is_suspicious:
                    self.cannot_see("starts other processes")
            case "open", (path, _, flags):
                self._on_open(path, flags)
            case "import", (name, str(file), *_) if self.authors.of(file) is Author.USER:
                self._note(Kind.FILE, file)
                self.cannot_see(f"imports {name}, whose native code may read files")
            case "import", (name, str(file), *_) if self.is_suspicious and is_installed(file):
                self._on_native_code(_top(name), f"uses {_top(name)}, whose native code may read files")
            case (("os.listdir" | "os.scandir"), (int(),)):
                self.on_descriptor()
            case (("os.listdir" | "os.scandir"), (path,)):
                self._note(Kind.LISTING, path or ".")
            case "glob.glob/2", (pattern, _, root, None):
                self._on_glob(Kind.GLOB, os.fsdecode(root or "."), os.fsdecode(pattern))
            case (("pathlib.Path.glob" | "pathlib.Path.rglob"), (path, pattern)):
                self._on_glob(Kind.PATH_GLOB, str(path), f"**/{pattern}" if event.endswith("rglob") else str(pattern))
            case (("sqlite3.connect" | "ctypes.dlopen"), (str() | os.PathLike() as path,)):
                for suffix in ("", "-wal")[: 1 + event.startswith("sqlite")]:
                    self._note(Kind.FILE, re.sub(r"^file:([^?]*).*", r"\1", os.fsdecode(path)) + suffix)
            case "_winapi.CopyFile2", (source, *_):
                self._note(Kind.FILE, source)
            case "tempfile.mkdtemp", (path,):
                self._scratch.add(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100
            case "os.fork", _ if self.is_suspicious and self._caller():
                self.cannot_see("starts other processes")
            case _ if event in _OUT_OF_SIGHT and self.is_suspicious:
                caller = self._caller()
                is_theirs = caller and Author.FRAMEWORK not in caller.authors
                if caller and is_theirs and (event != "ctypes.dlsym" or caller.nearest is Author.USER):
                    self.cannot_see(_OUT_OF_SIGHT[event])
                elif event == "ctypes.dlsym" and (caller := self.authors.caller(through_imports=True)):
                    for library in sorted(caller.modules & self._unknown) if not caller.modules & self._known else ():
                        self._on_native_code(library, f"uses {library}, which {_OUT_OF_SIGHT[event]}")

    def on_native_read(self, text: str, reader: str) -> None:
        if not self._caller():
            return
        takes_one_file = native.TAKES_ONE_FILE.fullmatch(reader)
        if os.path.isfile(text) or (takes_one_file and "." in text):  # noqa: PTH113 (any text may come)
            self._note(Kind.FILE, text)
            if native.names_other_files(Path(text), reader):
                self.cannot_see(f"reads {Path(text).name}, which names other files")
        elif text and not takes_one_file and not _FILE_OBJECT.fullmatch(text):
            self.cannot_see(f"gives {reader} a pattern or another name that is not the path of one file")

    def on_descriptor(self) -> None:
        """Names that are relative to an open folder cannot be asked about again."""
        caller = self._caller() if self.is_suspicious else None
        if caller and caller.nearest in (Author.USER, Author.LIBRARY) and not caller.functions & _ONLY_IN_PASSING:
            self.cannot_see("reads a folder through a file descriptor")

    def _on_open(self, path: Any, flags: int) -> None:
        name = os.fsdecode(path)
        if flags & (os.O_TRUNC | os.O_EXCL):  # what it reads back from there is its own work
            if not os.path.isdir(name):  # noqa: PTH112 (a temporary file without a name is opened by its folder's)
                self._scratch.add(os.path.abspath(name))  # noqa: PTH100
        elif name.endswith((".py", ".pyc")) and self.authors.of(name) is Author.USER and not self._caller():
            self._on_module(name)
        elif not flags & os.O_WRONLY:
            self._note(Kind.FILE, name)

    def _on_module(self, name: str) -> None:
        if self._importer_is_reading():
            if Path(name).parent.name == "__pycache__" and Path(importlib.util.source_from_cache(name)).exists():
                # Python trusts bytecode by the source's size and its time in whole seconds. This makes it compile.
                raise FileNotFoundError(name)
            self.sources.append(Path(name))
            self.ask(Kind.FILE, self._from_start(name))

    def _importer_is_reading(self) -> bool:
        caller = self.authors.caller(through_imports=True)
        return caller is not None and "get_data" in caller.functions

    def _on_glob(self, kind: Kind, root: str, pattern: str) -> None:
        if Path(pattern).anchor:
            fixed = re.match(r"([^*?[]*/)(.*)", pattern.replace(os.sep, "/"), re.DOTALL)
            root, pattern = (str(Path(fixed[1])), fixed[2]) if fixed else (root, pattern)
        self._note(kind, root, pattern)

    def on_stat(self, path: Any = None, *_: Any) -> None:
        if not (caller := self._caller()):
            return
        if isinstance(path, int):
            path = self._name_of(path) if caller.nearest is Author.USER and not caller.functions else None
        if not isinstance(path, str | bytes | os.PathLike):
            return
        self._note(Kind.PATH, path)
        if caller.nearest in (Author.FRAMEWORK, Author.LIBRARY) and os.path.isfile(path):  # noqa: PTH113
            self._note(Kind.FILE, path)  # it may be about to hand the file to native code
        is_framework = caller.nearest is Author.FRAMEWORK
        if caller.functions & _ASK_FOR_TIMES or not (is_framework or caller.functions & _ASK_FOR_PRESENCE):
            self._note(Kind.STATUS, path)

    def _name_of(self, descriptor: int) -> str | None:
        """Of a file that the code has opened."""
        for kind, name, _ in reversed(self.answers):
            with contextlib.suppress(OSError):
                if kind is Kind.FILE and os.path.samestat(os.fstat(descriptor), Path(name).stat()):
                    return name
        return None

    def on_lstat(self, path: Any = None, *_: Any) -> None:
        if not is_searching() and (caller := self._caller()) and not caller.functions & (_ONLY_IN_PASSING | {"walk"}):
            self.on_stat(path)
            self._note(Kind.LINK, path)

    def on_readlink(self, path: Any, *_: Any) -> None:
        self._note(Kind.LINK, path)

    def on_real(self, path: Any, *_: Any) -> None:
        """Notes the links that are followed to find a path's real name."""
        for place in (start := Path(os.fsdecode(path)), *start.parents):
            with contextlib.suppress(OSError, ValueError):  # it is no link
                target = place.parent / place.readlink()
                self.on_readlink(place)
                if target.exists():  # which it does not in a circle of links
                    self.on_real(target)

    def on_variable(self, _: object, name: str | bytes = EVERY_VARIABLE) -> None:
        caller = self._caller() if self.is_suspicious else None
        if caller and Author.FRAMEWORK not in caller.authors and not caller.modules & {"subprocess", "urllib"}:
            self.ask(Kind.VARIABLE, os.fsdecode(name))

    def _caller(self) -> Caller | None:
        caller = self.authors.caller()
        if caller is None or caller.modules & _HOUSEKEEPING:
            return None
        is_theirs = caller.nearest in (Author.USER, Author.LIBRARY) and Author.FRAMEWORK not in caller.authors
        return caller if is_theirs or not caller.modules & _HOUSEKEEPING_OF_FRAMEWORKS else None

    def _note(self, kind: Kind, path: Any, pattern: str = "") -> None:
        if isinstance(path, int):
            return
        name = os.fsdecode(path)
        is_package_data = kind is Kind.FILE and self.authors.of(name) is Author.USER and self._importer_is_reading()
        caller = self.authors.caller(through_imports=True) if is_package_data else self._caller()
        if not caller or not self._matters(kind, absolute := os.path.abspath(name), caller):  # noqa: PTH100
            return
        self.ask(kind, self._from_start(name), pattern)
        for variable in _WHERE_DOWNLOADS_GO if DOWNLOADED.search(as_prefix(absolute)) else ():
            self.ask(Kind.VARIABLE, variable)

    def _matters(self, kind: Kind, path: str, caller: Caller) -> bool:
        if f"{path}/".startswith(("/proc/", "/sys/")) or not self._scratch.isdisjoint(
            [path, *map(str, Path(path).parents)]
        ):
            return False
        if kind in (Kind.PATH, Kind.STATUS, Kind.LISTING) and (is_searching() or caller.functions & _ONLY_IN_PASSING):
            return False
        if Author.USER not in caller.authors and as_prefix(path).startswith(self._inputs):
            return False  # it is in the key already
        if "huggingface_hub" in caller.modules:  # not its locks, its partial downloads or the user's token
            return bool(DOWNLOADED.search(as_prefix(path)))
        if self.authors.of(path) is not Author.USER or path in self._base_path:
            return kind is Kind.FILE and caller.nearest is Author.USER and "importlib" not in caller.modules
        return True

    def _from_start(self, name: str) -> str:
        """The code may have changed the working folder."""
        return name if Path.cwd() == self._start else str(Path(name).absolute())


def _report(handler: Callable[..., None], *arguments: Any) -> None:
    """What the watch itself does is not watched."""
    if _watching and not getattr(_thread, "is_reporting", False):
        _thread.is_reporting = True
        try:
            handler(_watching[-1], *arguments)
        finally:
            _thread.is_reporting = False


def _reporting(function: Callable[..., Any], handler: Callable[..., None]) -> Callable[..., Any]:
    @functools.wraps(function)
    def reporting(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("dir_fd") is None:
            _report(handler, *args, *([kwargs["path"]] if "path" in kwargs else []))
        else:
            _report(Watch.on_descriptor)
        return function(*args, **kwargs)

    return reporting


def _listing(scandir: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: Listing(scandir(*args, **kwargs), functools.partial(_report, Watch.on_stat))


def _connecting(sqlite3: ModuleType) -> Callable[..., Any]:
    connect = sqlite3.connect

    def on_statement(action: int, *_: object) -> int:
        if action == sqlite3.SQLITE_ATTACH:
            _report(Watch.cannot_see, "attaches a further SQLite database")
        return sqlite3.SQLITE_OK

    def connecting(*args: Any, **kwargs: Any) -> Any:
        (connection := connect(*args, **kwargs)).set_authorizer(on_statement)
        return connection

    return connecting


def _on_native_read(text: str, reader: str) -> None:
    _report(Watch.on_native_read, text, reader)


def _top(module: str) -> str:
    return module.partition(".")[0]


@functools.cache
def _install_audit_hook() -> None:
    events = {"open", "import", "os.listdir", "os.scandir", "os.fork", "glob.glob/2", "tempfile.mkdtemp"}
    events |= {"pathlib.Path.glob", "pathlib.Path.rglob", "sqlite3.connect", "ctypes.dlopen", "_winapi.CopyFile2"}
    events |= set(_OUT_OF_SIGHT)

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in events:
            _report(Watch.on_event, event, arguments)

    sys.addaudithook(hook)
