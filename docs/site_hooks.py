"""MkDocs hooks that make a site of the manual as it stands in the repository.

The site has the repository's layout, so a relative link means the same in both. A link to a source
file or a folder leads to a page that shows it. The menu is the README's tables of pages.
"""

import json
import os
import pkgutil
import re
from pathlib import Path

from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files, InclusionLevel

import orderloom

ROOT = Path(__file__).resolve().parent.parent
README = ROOT / "README.md"
REFERENCE = ROOT / "docs/reference/python.md"
LOCAL_TARGET = re.compile(r"(?<=\]\()(?!https?:)[^)#\s]+(?=[)#])")


def on_config(config):
    config.nav = [{"Home": README.name}]
    for section, links in re.findall(r"^\| (\w[^|]*) \| (\[.*) \|$", README.read_text(), re.M):
        pages = re.findall(r"\[(.*?)\]\((.*?)\)", links)
        config.nav.append({section: [{title: uri_of(ROOT / path)} for title, path in pages]})


def on_files(files, config):
    """Every page under docs/, the README, and whatever they link to."""
    site = Files([file for file in files if file.src_dir != config.docs_dir])
    waiting = [README, *ROOT.glob("docs/**/*.md")]
    while waiting:
        path = waiting.pop()
        uri = uri_of(path)
        if site.get_file_from_path(uri):
            continue
        if path.suffix == ".png":
            site.append(File.generated(config, uri, abs_src_path=str(path)))
            continue
        is_manual = path.suffix == ".md" and path.is_relative_to(ROOT / "docs")
        inclusion = InclusionLevel.INCLUDED if is_manual else InclusionLevel.NOT_IN_NAV
        content, linked = page_for(path)
        site.append(File.generated(config, uri, content=content, inclusion=inclusion))
        waiting += linked
    return site


def uri_of(path):
    if path.is_dir():
        path /= "README.md"
    uri = path.relative_to(ROOT).as_posix()
    return uri if path.suffix in (".md", ".png") else f"{uri}.md"


def page_for(path):
    """The Markdown that shows a file or a folder, and the paths that it links to."""
    if path.is_dir():
        path /= "README.md"
    if path.suffix != ".md":
        code = f"````{path.suffix[1:]}\n{path.read_text()}````"
        return f"---\nsearch:\n  exclude: true\n---\n# `{path.relative_to(ROOT)}`\n\n{code}\n", []
    linked = []

    def follow(match):
        target = (path.parent / match[0]).resolve()
        if not target.exists():
            raise PluginError(f"{path.relative_to(ROOT)} links to {match[0]}, which is missing")
        linked.append(target)
        return os.path.relpath(ROOT / uri_of(target), path.parent)

    text = LOCAL_TARGET.sub(follow, path.read_text() if path.exists() else listing(path.parent))
    if path == REFERENCE:
        text = re.sub(r"^- (`.*(?:\n  .*)*)", docstrings, text, flags=re.M)
    # In a table, `\|` stands for a bar. Inside code, MkDocs would show the backslash too.
    return re.sub(r"^\|.*", with_plain_bars, text, flags=re.M), linked


def with_plain_bars(row):
    return re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0])


def listing(folder):
    names = sorted(each.name for each in folder.iterdir() if each.name != "__pycache__")
    items = "".join(f"- [`{name}`]({name})\n" for name in names)
    return f"# `{folder.relative_to(ROOT)}`\n\n{items}"


def docstrings(item):
    """Turn a list item of names into mkdocstrings' directives.

    After a colon come the members to show. The constructor is then shown only if it is among them.
    """
    names, _, members = (re.findall(r"`([\w.]+)`", part) for part in item[1].partition(":"))
    directives = []
    for name in names:
        label = name if name.startswith("app.") else name.rpartition(".")[2]
        options = {"heading": name, "toc_label": label}
        if members:
            options |= {"members": members, "merge_init_into_class": "__init__" in members}
        directives.append(f"::: {definition_of(name)}\n    options: {json.dumps(options)}\n")
    return "\n".join(directives)


def definition_of(name):
    """Many of an app's methods are those of the registries that it holds."""
    if name.startswith("app."):
        name = name.removeprefix("app.")
        if name not in vars(app := orderloom.App()):
            return f"orderloom.App.{name}"
        found = getattr(app, name)
    else:
        found = pkgutil.resolve_name(name)
    return f"{found.__module__}.{found.__qualname__}"
