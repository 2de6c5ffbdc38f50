"""The long differential run: random graphs against the interpreter and ONNX Runtime.

    python -m tools.differential run.jsonl           run the seeds that the log lacks, and sum up
    python -m tools.differential run.jsonl --retry   run those that failed again
    python -m tools.differential --seed 17           one trial, with its graph and any traceback

tests/differential/trials.py says what a seed means.
"""

import argparse
import gc
import json
import signal
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, TypeAlias

import onnx

from tests.differential.trials import Trial

Record: TypeAlias = dict[str, Any]

MOST_NODES = 60
_PATIENCE_SECONDS = 60


def attempt(seed: int) -> Record:
    signal.alarm(_PATIENCE_SECONDS)  # This ends the process even inside compiled code.
    trial, start = Trial(seed, MOST_NODES), time.process_time()
    try:
        trial.run()
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        trial.facts["fault"] = f"{place.name}: {type(error).__name__}: {error}"[:300]
    signal.alarm(0)
    return {"seed": seed, "seconds": round(time.process_time() - start, 3), **trial.facts}


def records_of(seeds: Iterable[int]) -> Iterator[Record]:
    """Trials run in another process, as touching a guard page ends it."""
    worker = ProcessPoolExecutor(1)
    try:
        for seed in seeds:
            try:
                yield worker.submit(attempt, seed).result()
            except BrokenProcessPool:
                yield {"seed": seed, "seconds": 0, "fault": "the process crashed or hung"}
                worker = ProcessPoolExecutor(1)
    finally:
        worker.shutdown()


def read_log(path: Path) -> dict[int, Record]:
    """Each seed's latest record. A last line that an interrupt cut short is dropped."""
    lines = path.read_text().splitlines() if path.exists() else []
    records = (json.loads(line) for line in lines if line.endswith("}"))
    return {record["seed"]: record for record in records}


def summarise(records: list[Record]) -> None:
    faults = [record for record in records if "fault" in record]
    seconds = sum(record["seconds"] for record in records)
    print(f"{len(records):,} graphs in {seconds:,.0f} s of one core; {len(faults)} failed")
    for fact in sorted(
        {fact for record in records for fact in record} - {"seed", "seconds", "fault"}
    ):
        values = [record[fact] for record in records if fact in record]
        counts = Counter(str(x) for v in values for x in (v if isinstance(v, list) else [v]))
        print(f"  {fact}: " + "; ".join(f"{value} {n:,}" for value, n in sorted(counts.items())))
    for record in faults:
        print(f"seed {record['seed']} ({record.get('kind')}): {record['fault']}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument(
        "log", type=Path, nargs="?", help="a file of results, one line for each trial"
    )
    what.add_argument("--seed", type=int)
    parser.add_argument("--graphs", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after so long")
    parser.add_argument("--retry", action="store_true")
    options = parser.parse_args()
    if options.seed is not None:
        trial = Trial(options.seed, MOST_NODES)
        try:
            trial.run()
        finally:
            print(onnx.printer.to_text(trial.model), trial.facts, sep="\n")
        return

    gc.freeze()  # So that the collector passes over all that was imported.
    done, deadline = read_log(options.log), time.monotonic() + options.seconds
    failed = [seed for seed, record in done.items() if "fault" in record]
    seeds = failed if options.retry else [s for s in range(options.graphs) if s not in done]
    with options.log.open("a") as log:
        for record in records_of(seeds):
            done[record["seed"]] = record
            print("\n" + json.dumps(record), end="", file=log, flush=True)
            if time.monotonic() > deadline:
                break
    summarise(list(done.values()))
    sys.exit(any("fault" in record for record in done.values()))


if __name__ == "__main__":
    main()
