"""Ten million rows scored from a folder of Parquet files into another, by one worker, by two, and by threads.

    python benchmarks/cluster.py FOLDER [--rows N]

FOLDER holds `alarm.bif.gz`. A tenth of the rows are drawn as in `million_rows.py`, and that file is copied ten times.
Each setting scores one file and then all ten, after a warm-up, so the time that workers take to start is not counted.
Peak memory is read from /proc, which Linux alone has.
"""

import argparse
import hashlib
import multiprocessing
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from million_rows import write_cases

# The first also fills the cache of compiled code, so that no worker's peak includes the compiler.
SETTINGS = {
    "1 thread, no cluster": {"threads": 1},
    "2 threads, no cluster": {"threads": 2},
    "1 worker": {"cluster": "local", "threads": 1},
    "2 workers": {"cluster": "local", "threads": 2},
}


def peak_megabytes(process: int) -> float:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def measure(network: Path, scratch: Path, options: dict) -> list[tuple[float, float, float, float]]:
    """For each size: the seconds, the client's processor seconds, and the peak memory of the client and of a worker."""
    import psutil

    import bayesrun

    model, found, client = bayesrun.load(network), [], psutil.Process()
    for rows in "cases/0.parquet", "cases/0.parquet", "cases":
        start, spent = time.perf_counter(), time.process_time()
        model.score("P(HYPOVOLEMIA)", scratch / rows, output=f"{scratch}/scored/", **options)
        worker = max((peak_megabytes(child.pid) for child in client.children()), default=0)
        found.append((time.perf_counter() - start, time.process_time() - spent, peak_megabytes(client.pid), worker))
    return found[1:]


def digest(folder: Path) -> str:
    import pyarrow.parquet as pq

    column = pq.read_table(folder, columns=["P(HYPOVOLEMIA = TRUE)"]).column(0)
    return hashlib.sha256(column.to_numpy().tobytes()).hexdigest()


def apart(function, *arguments):
    """In a fresh process, so that its memory and its workers are its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=10_000_000)
    options = parser.parse_args()
    network, tenth, seconds, digests = options.folder.resolve() / "alarm.bif.gz", options.rows // 10, {}, set()
    print("| setting | rows | seconds | client's processor seconds | client's peak | a worker's peak |")
    print("| --- | ---: | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        (cases := Path(folder, "cases")).mkdir()
        apart(write_cases, network, tenth, cases / "0.parquet")
        for number in range(1, 10):
            shutil.copy(cases / "0.parquet", cases / f"{number}.parquet")
        for name, setting in SETTINGS.items():
            found = apart(measure, network, Path(folder), setting)
            for rows, (seconds[name], spent, client, worker) in zip((tenth, 10 * tenth), found, strict=True):
                peaks = f"{client:.0f} MB | " + (f"{worker:.0f} MB" if worker else "")
                print(f"| {name} | {rows:,} | {seconds[name]:.1f} | {spent:.1f} | {peaks} |", flush=True)
            digests.add(apart(digest, Path(folder, "scored")))
    assert len(digests) == 1, "the answers differ"
    speed_up = seconds["1 worker"] / seconds["2 workers"]
    print(f"\nTwo workers are {speed_up:.2f} times as fast as one. All settings gave the same answers to the last bit.")


if __name__ == "__main__":
    main()
