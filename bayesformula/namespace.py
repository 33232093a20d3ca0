"""What the public packages show of themselves."""

import sys
from types import ModuleType
from typing import NoReturn

from bayesformula.errors import suggestion


def show_public_names(package: str) -> None:
    """Have ``dir()`` of a package list its ``__all__``, and a name that it lacks point to the nearest of those.

    A submodule that could be taken for a class, as ``poisson`` for ``Poisson``, stops being an attribute. Imports and
    pickles still find it in ``sys.modules``.
    """
    names = vars(sys.modules[package])
    public = names["__all__"]
    for name, value in list(names.items()):
        resembles = any(one.lower().startswith(name.replace("_", "")) for one in public)
        if resembles and isinstance(value, ModuleType) and name not in public:
            del names[name]

    def refuse(name: str) -> NoReturn:
        raise AttributeError(f"module {package!r} has no attribute {name!r}. {suggestion(name, public)}", name=name)

    names.update(__getattr__=refuse, __dir__=lambda: [*public, *(name for name in names if name.startswith("__"))])
