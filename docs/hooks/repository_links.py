"""Makes links that work in the repository work in the site too.

README.md becomes the home page. Any other file or folder outside docs/ that a page links to becomes
a page under source/. A link to something that does not exist is left for MkDocs to report.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[2]
RELATIVE_LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")
LANGUAGES = {
    **dict.fromkeys((".cpp", ".cu", ".cuh", ".hpp"), "cpp"),
    **{".c": "c", ".h": "c", ".f90": "fortran", ".py": "python", ".txt": "text"},
}


def page_for(path: str) -> str:
    """Where the site has the repository's `path`."""
    if path == "README.md":
        return "index.md"
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return f"source/{path.removesuffix('.md')}.md".replace("/.", "/")  # MkDocs skips hidden names


def markdown_of(path: str) -> str:
    source = ROOT / path
    if source.suffix == ".md":
        return source.read_text()
    heading = f"---\nsearch:\n  exclude: true\n---\n# {path}\n\n"
    if source.is_file():
        return f"{heading}````{LANGUAGES.get(source.suffix, 'text')}\n{source.read_text()}````\n"
    return heading + "".join(
        f"- [{entry.name}]({source.name}/{entry.name})\n"
        if entry.suffix in LANGUAGES
        else f"- {entry.name}\n"
        for entry in sorted(source.iterdir())
    )


def on_files(files: Files, config: MkDocsConfig) -> Files:
    def publish(path: str) -> None:
        if page_for(path) not in files.src_uris:
            files.append(page := File.generated(config, page_for(path), content=markdown_of(path)))
            if path.endswith(".md") or (ROOT / path).is_dir():
                redirect_links(page, path)

    def redirect_links(page: File, path: str) -> None:
        def redirected(link: re.Match[str]) -> str:
            target = posixpath.normpath(posixpath.join(posixpath.dirname(path), link[0]))
            if not (ROOT / target).exists():
                return link[0]
            publish(target)
            return posixpath.relpath(page_for(target), posixpath.dirname(page.src_uri) or ".")

        page.content_string = RELATIVE_LINK.sub(redirected, page.content_string)

    for page in files.documentation_pages():
        redirect_links(page, f"docs/{page.src_uri}")
    publish("README.md")
    return files
