"""Run notebooks, and store their results with small pictures: `python notebooks/store.py FILE…`."""

import base64
import io
import os
import sys

import nbformat
from nbclient import NotebookClient
from PIL import Image

COLOURS = 64


def shrunk(picture: str) -> str:
    """Return a PNG, given in base64, with a small palette."""
    image, file = Image.open(io.BytesIO(base64.b64decode(picture))), io.BytesIO()
    image.convert("RGB").quantize(COLOURS, Image.Quantize.FASTOCTREE).save(
        file, "PNG", optimize=True
    )
    return base64.b64encode(file.getvalue()).decode()


def store(path: str) -> None:
    """Run a notebook in place. Warnings and progress bars, which name local paths, are left out."""
    notebook = nbformat.read(path, as_version=4)
    inline = {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    client = NotebookClient(notebook, record_timing=False, store_widget_state=False)
    client.execute(env=os.environ | inline)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = [
            output
            for output in cell.outputs
            if output.get("name") != "stderr"
            and not any("widget" in kind for kind in output.get("data", {}))
        ]
        for data in (output.get("data", {}) for output in cell.outputs):
            if "image/png" in data:
                data["image/png"] = shrunk(data["image/png"])
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in sys.argv[1:]:
        store(path)
