"""Running code once another module has been imported, without importing it."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeAlias

Hook: TypeAlias = Callable[[Any], None]


class _Finder:
    """Leaves the finding to the others, and adds a step to the loader that they return."""

    def __init__(self) -> None:
        self.hooks: dict[str, Hook] = {}
        self._asking: set[str] = set()

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        if name not in self.hooks or name in self._asking:
            return None
        self._asking.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._asking.remove(name)
        if spec is not None and spec.loader is not None:
            load = spec.loader.exec_module

            def load_and_hook(module: ModuleType) -> None:
                load(module)
                if module.__name__ == name:  # some loaders serve many modules
                    self.hooks[name](module)

            spec.loader.exec_module = load_and_hook  # type: ignore[method-assign]
        return spec


_finder = _Finder()
sys.meta_path.insert(0, _finder)


def when_imported(name: str) -> Callable[[Hook], None]:
    """Decorates a function, to call it with that module: now, or when someone imports it."""

    def register(hook: Hook) -> None:
        if name in sys.modules:
            hook(sys.modules[name])
        else:
            _finder.hooks[name] = hook

    return register
