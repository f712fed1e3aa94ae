"""A script that installs a conda-forge package: `download.py SPEC STAGING FINAL`.

It builds STAGING/prefix, ready to be renamed to FINAL. It runs in a process of its own so that
rattler's event loop and native threads stay out of the caller, which may have a loop or may fork.
"""

import asyncio
import sys
from pathlib import Path

import rattler


async def download(spec: str, staging: Path, final: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=staging / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records,
        staging / "prefix",
        cache_dir=staging / "packages",
        alternative_target_prefix=final,
        execute_link_scripts=False,
        show_progress=False,
    )


if __name__ == "__main__":
    try:
        asyncio.run(download(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
    except Exception as error:  # rattler's errors share no base class.
        sys.exit(str(error))
