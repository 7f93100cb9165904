"""Rewrite the manual's tables of settings from the descriptions in the code."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import jaxinc

_TABLE = re.compile(r"(<!-- settings: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _format_default(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_default, value))}]"
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value)


def _format_table(rows: list[jaxinc.Setting]) -> str:
    lines = ["| key | default | |", "|---|---|---|"]
    for row in rows:
        text = row.description
        if 0 < len(row.methods) <= 4:
            text += f" For {', '.join(f'`{name}`' for name in row.methods)}."
        if row.fixed:
            text += " *Fixed.*"
        lines.append(f"| `{row.key}` | `{_format_default(row.default)}` | {text} |")
    return "\n".join(lines) + "\n"


def updated_pages() -> Iterator[tuple[Path, str]]:
    """Yield each page of the manual, and its text with the tables brought up to date."""
    sections = jaxinc.settings() | jaxinc.settings("run") | jaxinc.settings("render")
    for page in sorted(Path(__file__).parent.glob("*.md")):
        text = page.read_text("utf-8")
        yield page, _TABLE.sub(lambda m: m[1] + _format_table(sections[m[2]]) + m[3], text)


if __name__ == "__main__":
    for page, text in updated_pages():
        page.write_text(text, "utf-8")
