import json
from types import SimpleNamespace

import pytest

from gate.cli import main


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command on files given as name=content, in a folder of their own."""
    monkeypatch.chdir(tmp_path)

    def run(*args, files=None):
        for name, content in (files or {}).items():
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        status = main([*args, *(files or ())])
        out, err = capsys.readouterr()
        rows = [json.loads(line) for line in out.splitlines()] if "--json" in args else None
        return SimpleNamespace(status=status, out=out, err=err, rows=rows)

    return run
