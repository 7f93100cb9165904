"""Where a report goes: the page, and beside it a folder of its figures and tables."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from jaxinc.data.folders import REPORT_LIST
from jaxinc.errors import UserError
from jaxinc.store.disk import is_ours, require_ours, write_bytes, write_json

_SIGNATURE = rb'<meta name="generator" content="jaxinc">'


class Destination:
    """The files of a report: `NAME.html`, and the folder `NAME-files` beside it.

    It replaces or removes only what a report has written.

    Args:
        page: The path of the HTML page.
    """

    def __init__(self, page: Path) -> None:
        self.page, self.folder = page, page.with_name(f"{page.stem}-files")

    def _read_listing(self) -> set[str]:
        listing = self.folder / REPORT_LIST
        return set(json.loads(listing.read_bytes())) if listing.exists() else set()

    def written(self) -> bool:
        """Return whether the page exists and was written by jaxinc."""
        return is_ours(self.page, _SIGNATURE)

    def check(self) -> None:
        """Raise a `UserError` if the page or the folder exists and is not a report's."""
        require_ours(self.page, _SIGNATURE, "report")
        if not (self.folder / REPORT_LIST).exists() and any(self.folder.glob("[!.]*")):
            raise UserError(f"{self.folder} exists and is not a report's: choose another name")

    def write(self, page: str, files: Mapping[str, bytes]) -> None:
        """Replace any earlier report by the HTML `page` and `files`, given by file name."""
        self.check()
        for name in files.keys() - self._read_listing():
            if (self.folder / name).exists():
                raise UserError(f"{self.folder / name} is not the report's: move it away")
        self.remove()
        try:
            write_json(self.folder / REPORT_LIST, list(files))
            for name, content in files.items():
                (self.folder / name).write_bytes(content)
            write_bytes(self.page, page.encode())
        except OSError:
            self.remove()
            raise

    def remove(self) -> None:
        """Delete the report's own files, and its folder if that leaves it empty."""
        if self.written():
            self.page.unlink()
        listed = self._read_listing()
        for path in self.folder.glob("*"):
            if path.name in listed:
                path.unlink()
        with suppress(OSError):  # the user may keep other files there
            if {path.name for path in self.folder.iterdir()} <= {REPORT_LIST}:
                (self.folder / REPORT_LIST).unlink(missing_ok=True)
                self.folder.rmdir()
