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
        """In a copy, since the source may be read-only, or have a developer's node_modules."""
        self._folder = Path(tempfile.mkdtemp(prefix="mpiflow-dashboard-"))
        copy, built = self._folder / "source", self._folder / "static"
        shutil.copytree(SOURCE, copy, ignore=shutil.ignore_patterns("node_modules"), copy_function=shutil.copyfile)
        # With no retries, a site that cannot reach the registry does not wait minutes for its install.
        install = ["ci", "--omit=dev", "--prefer-offline", "--no-audit", "--fetch-retries=0", "--fetch-timeout=60000"]
        for arguments in (install, ["run", "build", "--", f"--outDir={built}"]):
            subprocess.run(["npm", *arguments], cwd=copy, stdin=subprocess.DEVNULL, check=True)
        return built
