"""What --report adds to a whole run, and how large the page is.

python benchmarks/reports.py [FOLDER with alarm.bif.gz, pigs.bif.gz and diabetes.bif.gz]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"
ARRAY = """
data y = [sin(t / 50) + sin(t * t) for t in 1..1000]
node level[1] ~ Normal(0, sd = 10)
node level[t in 2..1000] ~ Normal(level[t - 1], sd = 0.1)
likelihood y ~ Normal(level, sd = 0.7)
query posterior(level)
"""


def timed(*arguments: object) -> tuple[float, str]:
    """The best of three runs, and what they print."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        run = subprocess.run([sys.executable, "-m", "bayesrun", *map(str, arguments)], capture_output=True, check=True)
        times.append(time.perf_counter() - start)
    return min(times), run.stdout.decode()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        array, page = Path(folder, "1,000 steps.bayes"), Path(folder, "out.html")
        array.write_text(ARRAY)
        models = [*(EXAMPLES / f"{name}.bayes" for name in ("sprinkler", "schools", "switching")), array]
        models += (Path(own, f"{name}.bif.gz") for own in sys.argv[1:] for name in ("alarm", "pigs", "diabetes"))
        print("| model | plain run (s) | with --report (s) | page (kB) |\n| --- | ---: | ---: | ---: |")
        for model in models:
            (plain, answers), (whole, again) = timed(model), timed(model, "--report", page)
            assert again.startswith(answers), "the report changed an answer"
            print(f"| {model.name.partition('.')[0]} | {plain:.2f} | {whole:.2f} | {page.stat().st_size / 1000:,.0f} |")


if __name__ == "__main__":
    main()
