"""Runs the `tabella` program."""

import base64
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO

_FLAGS = ("server", "project", "instance", "token-file", "tls-ca")
JsonBytes = str | dict[str, str]


def to_json(data: bytes) -> JsonBytes:
    return {"base64": base64.b64encode(data).decode()}


def from_json(data: JsonBytes) -> bytes:
    return data.encode() if isinstance(data, str) else base64.b64decode(data["base64"])


class Program:
    """The program with its connection flags. It can be sent to an executor."""

    def __init__(self, options: Mapping[str, str]) -> None:
        self._path = options.get("program", "tabella")
        self._flags = [f"--{flag}={options[flag]}" for flag in _FLAGS if flag in options]

    @contextmanager
    def start(self, command: list[str], *operands: str) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Yields its input and its output. If it fails, its message is raised."""
        # A variable such as TABELLA_LIMIT would quietly change what a command does.
        allowed = {f"TABELLA_{flag.upper().replace('-', '_')}" for flag in _FLAGS}
        environment = {
            name: value
            for name, value in os.environ.items()
            if name in allowed or not name.startswith("TABELLA_")
        }
        arguments = [self._path, *command, *self._flags, "--", *operands]
        with tempfile.TemporaryFile() as errors:
            process = subprocess.Popen(
                arguments,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment,
            )
            assert process.stdin and process.stdout
            try:
                yield process.stdin, process.stdout
            except BrokenPipeError:
                pass  # It has stopped reading, and says why below.
            except BaseException:
                process.kill()
                process.wait()
                raise
            process.stdin = None if process.stdin.closed else process.stdin
            process.communicate()
            if process.returncode != 0:
                errors.seek(0)
                raise RuntimeError(
                    f"tabella {command[0]}: {errors.read().decode(errors='replace')}"
                )

    def output(self, command: list[str], *operands: str, given: bytes = b"") -> bytes:
        """For a command that reads all of its input before it prints."""
        printed = b""
        with self.start(command, *operands) as (stdin, stdout):
            stdin.write(given)
            stdin.close()
            printed = stdout.read()
        return printed
