"""Describe the package's public names. At a release: ``python surface.py > names-VERSION.json``."""

import importlib
import inspect
import json
import pkgutil

import normalnorm


def parameters(function):
    """Each parameter as its name, its kind and its default, if that is a plain value."""
    plain = (bool, int, float, str, type(None))
    return [
        [p.name, p.kind.name, "required" if p.default is p.empty else default]
        for p in inspect.signature(function).parameters.values()
        for default in [repr(p.default) if isinstance(p.default, plain) else "optional"]
    ]


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("normalnorm")


def describe(path, thing):
    has_signature = inspect.isfunction(thing) or inspect.isclass(thing)
    yield path, parameters(thing) if has_signature and not is_error(thing) else None
    if inspect.isclass(thing):
        for name in {n for base in thing.__mro__ if is_ours(base) for n in vars(base)}:
            member = inspect.getattr_static(thing, name)
            if not name.startswith(("_", "set_")):
                yield f"{path}.{name}", parameters(member) if inspect.isfunction(member) else None


def is_error(thing):
    return inspect.isclass(thing) and issubclass(thing, Exception)


def surface():
    found = pkgutil.walk_packages(normalnorm.__path__, "normalnorm.")
    for name in ["normalnorm", *(each.name for each in found if "._" not in each.name)]:
        module = importlib.import_module(name)
        defined = [n for n, v in vars(module).items() if getattr(v, "__module__", None) == name]
        for public in getattr(module, "__all__", [n for n in defined if not n.startswith("_")]):
            yield from describe(f"{name}:{public}", getattr(module, public))


if __name__ == "__main__":
    rows = (f"{json.dumps(k)}: {json.dumps(v, ensure_ascii=False)}" for k, v in sorted(surface()))
    print("{\n" + ",\n".join(rows) + "\n}")
