#!/usr/bin/python3
# SPDX-License-Identifier: LGPL-2.1-or-later
"""Makes the manual pages from docs/ and `cpstore --help`, so that they cannot disagree."""

import argparse
import os
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
_RENAMED = {
    "README": ("sbckpt", 7),
    "cpstore": ("cpstore", 1),
    "cpsim": ("cpsim", 1),
    "library": ("libsbckpt", 3),
}
_SUMMARIES = {
    "README": "version control for running virtual machines",
    "cpsim": "record a guest, and simulate its intervals in parallel",
    "cpstore": "keep the checkpoints and disk images of virtual machines",
}
_CODE_BLOCK = re.compile(r"(^```.*?^```\n)", re.MULTILINE | re.DOTALL)


class Page(NamedTuple):
    name: str
    section: int
    summary: str
    body: str
    """Markdown, in which sections start with ##."""
    synopsis: str = ""


def _name_of(stem: str) -> tuple[str, int]:
    return _RENAMED.get(stem, (f"sbckpt-{stem}", 7))


def _link_to_text(link: re.Match[str]) -> str:
    text, target = link[1], Path(link[2].partition("#")[0])
    if target.suffix != ".md":
        return text
    name, section = _name_of(target.stem)
    return f"{text} (**{name}**({section}))"


def _table_to_list(table: re.Match[str]) -> str:
    """Tables of prose do not fit a terminal. Each row becomes a term and its definition."""
    heads, _, *rows = (
        [cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
        for line in table[0].splitlines()
    )
    items = []
    for term, *cells in rows:
        parts = [
            f"*{head}:* {cell}" if head and len(cells) > 1 else cell
            for head, cell in zip(heads[1:], cells, strict=False)
            if cell
        ]
        items.append(f"{term}\n: " + "  \n  ".join(parts) if term and parts else term)
    return "\n\n".join(items) + "\n"


def _adapt_prose(text: str) -> str:
    text = re.sub(r"!?\[([^][]*)\]\(([^)]*)\)", _link_to_text, text)
    text = re.sub(r"(?:^\|.*\n){3,}", _table_to_list, text, flags=re.MULTILINE)
    text = re.sub(r"^## (.*)", lambda title: f"# {title[1].upper()}", text, flags=re.MULTILINE)
    return re.sub(r"^##(#+) ", r"#\1 ", text, flags=re.MULTILINE)


def _indent(code: str) -> str:
    return re.sub(r"^(?!```)(?=.)", "    ", code, flags=re.MULTILINE)


def _markdown(page: Page) -> str:
    parts = _CODE_BLOCK.split(page.body)
    body = "".join(
        _indent(part) if part.startswith("```") else _adapt_prose(part) for part in parts
    )
    synopsis = f"# SYNOPSIS\n\n`{page.synopsis}`\n\n" if page.synopsis else ""
    return f"# NAME\n\n{page.name} - {page.summary}\n\n{synopsis}# DESCRIPTION\n\n{body}"


def _output(*argv: str | Path, given: str = "") -> str:
    return subprocess.check_output(argv, input=given, encoding="utf-8")


def _cpstore_pages(cpstore: Path, page: Page) -> Iterator[Page]:
    """Gives each command a page, and lists those in the place of the commands' sections."""
    overview, *pieces = re.split(r"^### ([a-z-]+)\n", page.body, flags=re.MULTILINE)
    sections = dict(zip(pieces[::2], pieces[1::2], strict=True))
    listing = _output(cpstore, "--help")
    for command, summary in re.findall(r"^  ([a-z][a-z-]*) +(.+)", listing, re.MULTILINE):
        usage = _output(cpstore, command, "--help")
        text = sections.get(command, f"```\n{usage}```\n")
        text += "\n## See also\n\n**cpstore**(1) has the options of every command.\n"
        yield Page(f"cpstore-{command}", 1, summary[0].lower() + summary[1:], text, _usage(usage))
        overview += f"**cpstore-{command}**(1)\n: {summary}\n\n"
    yield page._replace(body=f"{overview}## See also\n\n**sbckpt**(7)\n", synopsis=_usage(listing))


def _usage(help_text: str) -> str:
    return help_text.partition("\n")[0].removeprefix("Usage: ")


def _pages(cpstore: Path) -> Iterator[Page]:
    for file in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        title, _, body = file.read_text(encoding="utf-8").partition("\n")
        summary = _SUMMARIES.get(file.stem, title.removeprefix("# "))
        page = Page(*_name_of(file.stem), summary, body)
        yield from _cpstore_pages(cpstore, page) if file.stem == "cpstore" else [page]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("lowdown", "cpstore", "folder"):
        parser.add_argument(name, type=Path)
    given = parser.parse_args()
    version = _output(given.cpstore, "--version").split()[-1]
    epoch = float(os.environ.get("SOURCE_DATE_EPOCH", time.time()))
    for page in _pages(given.cpstore):
        metadata = {
            "title": page.name.upper(),
            "section": page.section,
            "date": time.strftime("%Y-%m-%d", time.gmtime(epoch)),
            "source": f"sbckpt {version}",
            "volume": "sbckpt manual",
        }
        options = [f"-M{key}={value}" for key, value in metadata.items()]
        options += ["-s", "-Tman", "--out-no-smarty", "--parse-no-metadata", "--parse-no-super"]
        file = given.folder / f"man{page.section}/{page.name}.{page.section}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(_output(given.lowdown, *options, given=_markdown(page)), encoding="utf-8")


if __name__ == "__main__":
    main()
