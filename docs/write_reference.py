"""Write reference.md from the docstrings. A test fails if that page is out of date."""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import griffe

DOCS = Path(__file__).parent
HEADING = """# Reference

`python docs/write_reference.py` makes this page from the docstrings. `help()` also shows each
function's types and an example."""
OF_FRAMES = "model.Model", "checks.GroupDiagnostics", "resampled.ModelBootstrap"


def signature(name: str, parameters: griffe.Parameters) -> str:
    parts = []
    for parameter in parameters:
        if parameter.kind is griffe.ParameterKind.keyword_only and "*" not in parts:
            parts.append("*")
        if parameter.kind is griffe.ParameterKind.var_keyword:
            parts.append(f"**{parameter.name}")
        elif parameter.name != "self":
            parts.append(parameter.name + (f"={parameter.default}" if parameter.default else ""))
    return f"`{name}({', '.join(parts)})`"


def prose(item: griffe.Object) -> str:
    """Google's sections as Markdown, without the example."""
    text = re.sub(r"\n\nExample:.*", "", item.docstring.value, flags=re.DOTALL)
    text = text.replace("Args:\n", "").replace("Returns:\n    ", "**Returns:** ")
    text = re.sub(r"^    ([\w, *]+): ", r"- **\1**: ", text, flags=re.MULTILINE)
    return re.sub(r"^ +", "  ", text, flags=re.MULTILINE)


def public(item: griffe.Object) -> list[griffe.Object]:
    if item.is_module:
        return [item[name] for name in item.exports]
    return [each for name, each in item.members.items() if name[0] != "_" and each.docstring]


def entry(member: griffe.Object) -> str:
    name = signature(member.name, member.parameters) if member.is_function else f"`{member.name}`"
    return f"- {name}: {textwrap.indent(prose(member), '  ').lstrip()}"


def section(item: griffe.Object) -> Iterator[str]:
    yield f"## {item.name}"
    is_option = item.is_class and "Args:" in item.docstring.value
    if item.is_function or is_option:
        yield signature(item.name, item.parameters)
    yield prose(item)
    if not (item.is_function or is_option):
        yield "\n".join(map(entry, public(item)))


def reference() -> str:
    package = griffe.load("jaxols", search_paths=[DOCS.parent])
    items = [*public(package), *(package["frames"][path] for path in OF_FRAMES)]
    items.sort(key=lambda item: (item.is_module, item.is_class, item.name))
    contents = ", ".join(f"[{item.name}](#{item.name.lower()})" for item in items)
    parts = [HEADING, contents, *(part for item in items for part in section(item))]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    (DOCS / "reference.md").write_text(reference(), "utf-8")
