"""Run the benchmarks on whatever backend JAX finds, and write their tables as Markdown and JSON."""

import argparse
import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
SCRIPTS = sorted(path.stem for path in HERE.glob("[a-z]*.py") if path.stem != "run")
PACKAGES = "mtjax jax jaxlib equinox numpy scipy scikit-learn tensorly gtotr pysindy openturns"
# In a process of its own, so that this one holds no accelerator memory.
DEVICES = "import jax, json; print(json.dumps([d.device_kind for d in jax.devices()]))"


def machine():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return {
        "devices": json.loads(subprocess.check_output([sys.executable, "-c", DEVICES])),
        "processor": model[1] if model else platform.processor(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "versions": {name: importlib.metadata.version(name) for name in PACKAGES.split()},
    }


def tables(text):
    for block in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        headings, _, *rows = (line[2:-2].split(" | ") for line in block.splitlines())
        yield {"headings": headings, "rows": rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", help=f"some of: {', '.join(SCRIPTS)}; all by default")
    parser.add_argument("--data", help="folder of the outside data sets")
    parser.add_argument("--out", type=Path, default=Path("results"), help="folder to write to")
    arguments = parser.parse_args()
    if unknown := set(arguments.scripts) - set(SCRIPTS):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    results, failed = {"machine": machine(), "benchmarks": {}}, []
    text = f"```json\n{json.dumps(results['machine'], indent=2)}\n```\n"
    for name in arguments.scripts or SCRIPTS:
        command = [
            sys.executable,
            HERE / f"{name}.py",
            *["--data", arguments.data] * bool(arguments.data),
        ]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
        print(done.stdout, flush=True)
        failed += [name] * bool(done.returncode)
        text, results["benchmarks"][name] = text + done.stdout, list(tables(done.stdout))
        (arguments.out / "results.md").write_text(text)
        (arguments.out / "results.json").write_text(json.dumps(results, indent=1))
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
