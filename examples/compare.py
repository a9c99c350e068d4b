"""Run train.py for several methods and seeds, then write a table and the learning curves.

    python examples/compare.py --methods none cutmix occamix "occamix --live" --seeds 0 1 2 \\
        --dataset folder --root photos --pretrained --schedule cosine --epochs 30

Options that are not listed here go to train.py. Finished runs are skipped, and others resume.
"""

import argparse
import csv
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from options import parse_options, run_name
from scipy import stats

Runs = dict[str, np.ndarray]  # each of the log's columns, as (seed, epoch)


def read_log(folder: Path) -> list[dict[str, str]]:
    path = folder / "log.csv"
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def finish_run(arguments: list[str], output: Path) -> list[dict[str, str]]:
    options = parse_options(arguments)
    folder = output / run_name(options)
    finished = len(read_log(folder)) >= options.epochs
    print("Finished already:" if finished else "Training:", shlex.join(arguments), flush=True)
    command = [
        sys.executable,
        str(Path(__file__).with_name("train.py")),
        *arguments,
        "--output",
        str(folder),
    ]
    if not finished and subprocess.run(command, check=False).returncode:
        sys.exit("That run did not finish. The same command carries on from it.")
    return read_log(folder)[: options.epochs]


def table(results: dict[str, Runs]) -> str:
    """Each method against the first that mixes nothing, or else against the first."""
    base = next((method for method in results if method.split()[0] == "none"), next(iter(results)))
    lines = [
        f"| Method | Accuracy (%) | Each seed | Over `{base}`, with a 95% interval "
        "| Training (s) | Data, mix, step (s/epoch) |",
        "|---|---|---|---|---|---|",
    ]
    for method, runs in results.items():
        last = 100 * runs["accuracy"][:, -1]
        gain = paired_difference(last, 100 * results[base]["accuracy"][:, -1])
        parts = [runs[f"{part}_seconds"] for part in ("data", "mix", "step")]
        cells = (
            f"`{method}`",
            f"{last.mean():.1f}",
            ", ".join(f"{value:.1f}" for value in last),
            "" if method == base else gain,
            f"{np.sum(parts, axis=(0, 2)).mean():.0f}",
            ", ".join(f"{part.mean():.1f}" for part in parts),
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def paired_difference(ours: np.ndarray, theirs: np.ndarray) -> str:
    """The mean and Student's interval. Runs with one seed share their weights and their order."""
    differences = ours - theirs
    mean = differences.mean()
    if len(differences) == 1:
        return f"{mean:+.1f} (one seed)"
    reach = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
    return f"{mean:+.1f} ({mean - reach:+.1f} to {mean + reach:+.1f})"


def curves(results: dict[str, Runs]) -> Figure:
    figure = Figure((10, 3.8), layout="constrained")
    for axes, column in zip(figure.subplots(1, 2), ("accuracy", "train_loss"), strict=True):
        for method, runs in results.items():
            scored = np.isfinite(runs[column]).all(0)
            epochs, values = runs["epoch"][0, scored], runs[column][:, scored]
            axes.plot(epochs, values.mean(0), marker=".", label=method)
            axes.fill_between(epochs, values.min(0), values.max(0), alpha=0.2)
        axes.set(xlabel="epoch", title=f"{column.replace('_', ' ')}: mean and range of the seeds")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.axes[0].legend()
    return figure


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument(
        "--methods", nargs="+", required=True, help="each with any options of its own"
    )
    parser.add_argument("--seeds", nargs="+", default=["0", "1", "2"])
    parser.add_argument("--output", type=Path, default=Path("runs"))
    options, shared = parser.parse_known_args(arguments)

    commands = {method: [*shared, "--mix", *shlex.split(method)] for method in options.methods}
    for command in commands.values():
        parse_options(command)  # a misspelling stops us now, and not hours in
    results = {}
    for method, command in commands.items():
        logs = [finish_run([*command, "--seed", seed], options.output) for seed in options.seeds]
        results[method] = {
            column: np.array([[float(row[column]) for row in log] for log in logs])
            for column in logs[0][0]
        }
    (options.output / "table.md").write_text(table(results), encoding="utf-8")
    curves(results).savefig(options.output / "curves.png", dpi=110)
    print(f"\n{table(results)}\nWrote table.md and curves.png in {options.output}")


if __name__ == "__main__":
    main()
