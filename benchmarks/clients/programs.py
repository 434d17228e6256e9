"""Copy commands, timed from start to exit."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from benchmarks import environment
from benchmarks.clients.base import Client
from benchmarks.clients.filesystems import Stitchfs
from benchmarks.clients.limits import Libcurl
from benchmarks.clients.sdk import Sdk


class _Program(Client):
    """Follows gcloud's conventions unless a subclass says otherwise."""

    command: tuple[str, ...]
    scheme = "gs://"

    def get_file(self, path: str, local: Path) -> None:
        self._copy(self.scheme + path, str(local))

    def put_file(self, local: Path, path: str) -> None:
        self._copy(str(local), self.scheme + path)

    def get_folder(self, path: str, local: Path) -> None:
        """The two have the same last name, and only the parent of the target may exist."""
        self._copy_folder(self.scheme + path, str(local))

    def put_folder(self, local: Path, path: str) -> None:
        self._copy_folder(str(local), self.scheme + path)

    def run(self, *arguments: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        process = subprocess.run([*self.command, *arguments], capture_output=True, text=True)
        if process.returncode != status:
            raise OSError(f"{self.name} exited with status {process.returncode}: {process.stderr[-2000:]}")
        return process

    def _copy(self, source: str, target: str) -> None:
        self.run("cp", source, target)

    def _copy_folder(self, source: str, target: str) -> None:
        self.run("cp", "-r", source, target.rpartition("/")[0] + "/")


class _OnPath(_Program):
    @classmethod
    def version(cls, environ: dict[str, str]) -> str | None:
        if not shutil.which(cls.name):
            return None
        output = subprocess.check_output([cls.name, "version"], env=environ, text=True, stderr=subprocess.DEVNULL)
        return " ".join([cls.name, *re.findall(r"\d+\.[\d.]+\d", output)[:1]])


class StitchfsCommand(_Program):
    name = title = package = Stitchfs.name
    command = (str(Path(sysconfig.get_path("scripts"), "stitchfs")),)

    def run(self, *arguments: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        if (url := environment.endpoint()) and "STORAGE_EMULATOR_HOST" not in os.environ:
            arguments = ("--endpoint-url", url, *arguments)
        return super().run(*arguments, status=status)

    def differing(self, source: str, path: str) -> list[str]:
        """The files of a folder that differ from their copies. There must be some."""
        found = self.run("check", source, self.scheme + path, status=1).stdout.splitlines()
        return [line.removeprefix(f"different {self.scheme}{path}/") for line in found]

    def set_cache_control(self, path: str, value: str) -> None:
        self.run("set", "-r", f"--cache-control={value}", self.scheme + path)

    def lines(self, *arguments: str) -> Iterator[str]:
        """Its output, which is too long to hold while memory is being measured."""
        with subprocess.Popen([*self.command, *arguments], stdout=subprocess.PIPE, text=True) as process:
            yield from process.stdout
        if process.returncode:
            raise OSError(f"{self.name} exited with status {process.returncode}")


class Gcloud(_OnPath):
    name, title = "gcloud", "gcloud storage"
    how_to_get = "put it on PATH, for example with `conda install -c conda-forge google-cloud-sdk`"
    command = ("gcloud", "storage")

    def set_cache_control(self, path: str, value: str) -> None:
        self.run("objects", "update", "-r", f"--cache-control={value}", self.scheme + path)

    def run(self, *arguments: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        if environment.endpoint() and arguments[-1].startswith(self.scheme):
            # It rejects an upload that comes back with no MD5, and computing one would slow the local server.
            os.environ["CLOUDSDK_STORAGE_CHECK_HASHES"] = "never"
        return super().run(*arguments, status=status)


class Rclone(_OnPath):
    name = title = "rclone"
    how_to_get = "put it on PATH, for example with `conda install -c conda-forge rclone`"
    command = ("rclone",)
    scheme = ":gcs:"

    def differing(self, source: str, path: str) -> list[str]:
        return self.run(
            "check", "--checkers=64", "--differ=-", source, self.scheme + path, status=1
        ).stdout.splitlines()

    def _copy(self, source: str, target: str) -> None:
        self.run("copyto", "--transfers=64", "--checkers=64", "--gcs-no-check-bucket", source, target)

    _copy_folder = _copy


class _Script(_Program):
    def _copy(self, source: str, target: str) -> None:
        self.run(source, target)

    def _copy_folder(self, source: str, target: str) -> None:
        self.run("-r", source, target)


class SdkCommand(_Script):
    name, title, package = Sdk.name, Sdk.title, Sdk.package
    command = (sys.executable, "-m", "benchmarks.sdk_copy")


class LibcurlCommand(_Script):
    name, title, package = Libcurl.name, Libcurl.title, Libcurl.package
    is_limit = True
    command = (sys.executable, "-m", "benchmarks.libcurl")
