"""A MkDocs hook that adds the page commands.md, which Typer writes from the help of the `jaxbn` command."""

import subprocess
import sys

from mkdocs.structure.files import File


def on_files(files, config):
    command = [sys.executable, "-m", "typer", "jaxbn.cli.app", "utils", "docs", "--name=jaxbn", "--title=Commands"]
    page = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    files.append(File.generated(config, "commands.md", content=page))
    return files
