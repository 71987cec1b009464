"""The wheel kiln-server. It has no Python: pip puts the programs themselves on PATH."""

import base64
import csv
import hashlib
import io
import shutil
import zipfile
from pathlib import Path

import tree

# Under the installation's prefix. `pip install --target` would drop a folder named lib.
LIBRARIES = "libexec/kiln"
EXAMPLES = "share/kiln/models"

METADATA = """\
Metadata-Version: 2.4
Name: kiln-server
Version: {version}
Summary: Kiln, a CPU inference server: the programs kiln-server and kiln
License: Apache-2.0, with libraries under the licences that INDEX.txt lists
{license_files}
Description-Content-Type: text/markdown

Kiln serves Burn and Hugging Face models over gRPC and HTTP. It needs a CPU with AVX2.

```sh
kiln-server --model-id sentence-transformers/all-MiniLM-L6-v2 &
kiln health --wait && kiln embed all-MiniLM-L6-v2 "A kiln fires clay."
```
"""

WHEEL = """\
Wheel-Version: 1.0
Generator: kiln
Root-Is-Purelib: false
Tag: {tag}
"""


def files_under(folder: Path) -> list[Path]:
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


def lay_out(home: Path, data: Path, info: Path, version: str, tag: str) -> None:
    shutil.copytree(home / "bin", data / "scripts")
    for program in (data / "scripts").iterdir():
        tree.set_search_path(program, f"$ORIGIN/../{LIBRARIES}")
    shutil.copytree(home / "lib", data / "data" / LIBRARIES)
    shutil.copytree(home / "models", data / "data" / EXAMPLES)
    shutil.copytree(home / "licenses", info / "licenses")
    shutil.copy(home / "LICENSE", info / "licenses")
    licenses = "\n".join(f"License-File: {name}" for name in files_under(info / "licenses"))
    (info / "METADATA").write_text(METADATA.format(version=version, license_files=licenses))
    (info / "WHEEL").write_text(WHEEL.format(tag=tag))


def write(home: Path, version: str, level: int, staging: Path) -> Path:
    """Packs what tree.assemble() put in `home`, and returns the wheel, which is in `staging`."""
    name, top = f"kiln_server-{version}", staging / "wheel"
    tag = f"py3-none-manylinux_{tree.oldest_glibc(home).replace('.', '_')}_x86_64"
    lay_out(home, top / f"{name}.data", top / f"{name}.dist-info", version, tag)

    path, record_name = staging / f"{name}-{tag}.whl", f"{name}.dist-info/RECORD"
    record = io.StringIO()
    rows = csv.writer(record, lineterminator="\n")
    # A package may date its licence 1970, and a ZIP file's dates begin in 1980.
    with zipfile.ZipFile(
        path, "w", zipfile.ZIP_DEFLATED, compresslevel=level, strict_timestamps=False
    ) as wheel:
        for file in files_under(top):
            content = (top / file).read_bytes()
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            rows.writerow([file, f"sha256={digest.decode()}", len(content)])
            wheel.write(top / file, file)
        rows.writerow([record_name, "", ""])
        wheel.writestr(record_name, record.getvalue())
    return path
