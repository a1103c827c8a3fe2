"""Builds the dashboard into each wheel, so that an installed mpiflow needs no Node.js."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE = Path(__file__).parent
BUILT = SOURCE.parent / "components/mpiflow/web/static"


class DashboardHook(BuildHookInterface[Any]):
    """Where it cannot build, it takes what `make dashboard` left, or else the wheel has no dashboard.

    MPIFLOW_BUILD_DASHBOARD=0 does the same without trying, and with 1 a failure to build fails the wheel.
    """

    _folder: Path | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        wanted, built = os.environ.get("MPIFLOW_BUILD_DASHBOARD"), BUILT
        if wanted != "0":
            try:
                built = self._build()
            except (OSError, subprocess.SubprocessError) as error:
                problem = f"The dashboard was not built, which needs Node.js 20.19 or later and npm's registry: {error}"
                if wanted == "1":
                    raise SystemExit(problem) from None
                self.app.display_warning(problem)
        if (built / "index.html").exists():
            build_data["force_include"][str(built)] = "mpiflow/web/static"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _build(self) -> Path:
        """In a copy, so that the source is left as it is."""
        self._folder = Path(tempfile.mkdtemp(prefix="mpiflow-dashboard-"))
        copy, built = self._folder / "source", self._folder / "static"
        shutil.copytree(SOURCE, copy, ignore=shutil.ignore_patterns("node_modules"), copy_function=shutil.copyfile)
        installed = SOURCE / "node_modules/.package-lock.json"
        if installed.exists() and installed.stat().st_mtime >= (SOURCE / "package-lock.json").stat().st_mtime:
            (copy / "node_modules").symlink_to(installed.parent)
        else:  # With no retries, a site that cannot reach the registry does not wait minutes for its install.
            _npm(
                copy, "ci", "--omit=dev", "--prefer-offline", "--no-audit", "--fetch-retries=0", "--fetch-timeout=60000"
            )
        _npm(copy, "run", "build", "--", f"--outDir={built}")
        return built


def _npm(folder: Path, *arguments: str) -> None:
    subprocess.run(["npm", *arguments], cwd=folder, stdin=subprocess.DEVNULL, check=True)
